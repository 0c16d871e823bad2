"""Places times along the waterfall. Long waits are shortened, so that the work stays readable."""

from bisect import bisect_right
from collections.abc import Iterable

_LONGEST_WAIT = 0.25
"""How long a shortened wait is drawn, as a share of the time spent working."""
_NEVER_SHORTENED = 0.25
"""A wait of up to this many seconds keeps its length."""
_MIN_SECONDS = 0.001
"""The least length of the scale and of a shortened wait, so that neither is drawn as nothing."""


class Timescale:
    """Maps times to places from 0 to 100, given the (start, end) of each stretch of work."""

    def __init__(self, start: float, end: float, busy: Iterable[tuple[float, float]]) -> None:
        stretches = _merged(busy)
        working = sum(ends - begins for begins, ends in stretches)
        longest_wait = max(working * _LONGEST_WAIT, _MIN_SECONDS)
        shorten_above = max(2 * longest_wait, _NEVER_SHORTENED)
        edges = [time for stretch in stretches for time in stretch]
        edges.append(max(end, start + _MIN_SECONDS))
        self.shortened: list[tuple[float, float]] = []
        self._times = [start]
        places = [0.0]
        for index, time in enumerate(edges):
            ends_a_wait = index % 2 == 0  # waits and stretches of work alternate
            length = max(time - self._times[-1], 0)
            if ends_a_wait and length > shorten_above:
                self.shortened.append((self._times[-1], time))
                length = longest_wait
            if length:
                self._times.append(time)
                places.append(places[-1] + length)
        self._places = [place / places[-1] * 100 for place in places]

    def place(self, time: float) -> float:
        """Where a time is drawn, from 0 to 100."""
        return _interpolate(time, self._times, self._places)

    def offset(self, place: float) -> float:
        """The time at a place, in seconds from the start."""
        return _interpolate(place, self._places, self._times) - self._times[0]


def _merged(stretches: Iterable[tuple[float, float]]) -> list[list[float]]:
    """The stretches in order, with those that overlap joined."""
    merged: list[list[float]] = []
    for begins, ends in sorted(stretches):
        if merged and begins <= merged[-1][1]:
            merged[-1][1] = max(ends, merged[-1][1])
        else:
            merged.append([begins, ends])
    return merged


def _interpolate(value: float, inputs: list[float], outputs: list[float]) -> float:
    """The output for `value`, on a line between its two neighbours. It never passes the ends."""
    after = bisect_right(inputs, value)
    after = min(max(after, 1), len(inputs) - 1)
    before = after - 1
    share = (value - inputs[before]) / (inputs[after] - inputs[before])
    share = min(max(share, 0), 1)
    return outputs[before] + share * (outputs[after] - outputs[before])
