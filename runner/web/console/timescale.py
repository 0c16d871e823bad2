"""Places times along the waterfall. Long waits are shortened, so that the work stays readable."""

from bisect import bisect_right
from collections.abc import Iterable

_LONGEST_WAIT = 0.25
"""As a share of the time spent working."""
_NEVER_SHORTENED = 0.25
"""Seconds."""


class Timescale:
    def __init__(self, start: float, end: float, busy: Iterable[tuple[float, float]]) -> None:
        stretches: list[list[float]] = []
        for begins, ends in sorted(busy):
            if stretches and begins <= stretches[-1][1]:
                stretches[-1][1] = max(ends, stretches[-1][1])
            else:
                stretches.append([begins, ends])
        working = sum(ends - begins for begins, ends in stretches)
        longest = max(working * _LONGEST_WAIT, 0.001)
        self._times, places = [start], [0.0]
        self.shortened: list[tuple[float, float]] = []
        edges = [*(time for stretch in stretches for time in stretch), max(end, start + 0.001)]
        for at, time in enumerate(edges):  # a wait and a stretch of work, by turns
            length = max(time - self._times[-1], 0)
            if at % 2 == 0 and length > max(2 * longest, _NEVER_SHORTENED):
                self.shortened.append((self._times[-1], time))
                length = longest
            if length:
                self._times.append(time)
                places.append(places[-1] + length)
        self._places = [place / places[-1] * 100 for place in places]

    def place(self, time: float) -> float:
        """From 0 to 100."""
        return _between(time, self._times, self._places)

    def offset(self, place: float) -> float:
        """Seconds from the start."""
        return _between(place, self._places, self._times) - self._times[0]


def _between(value: float, known: list[float], wanted: list[float]) -> float:
    at = min(max(bisect_right(known, value), 1), len(known) - 1)
    share = (value - known[at - 1]) / (known[at] - known[at - 1])
    return wanted[at - 1] + min(max(share, 0), 1) * (wanted[at] - wanted[at - 1])
