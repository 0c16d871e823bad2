"""A limit such as "10/s", and the window that holds starts or calls to it."""

import math
import re
from collections import deque
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator

MAX_COUNT = 100_000
SETTLES_WITHIN = 0.2
"""What a permit was for is taken to have happened within this many seconds of its beginning."""
_LOOK_SECONDS = 0.02
_PAST_THE_PERIOD = 0.001
_PERIODS = {"s": 1, "m": 60, "h": 3600}
_UNITS = {
    **dict.fromkeys(("s", "sec", "second"), "s"),
    **dict.fromkeys(("m", "min", "minute"), "m"),
    **dict.fromkeys(("h", "hr", "hour"), "h"),
}


class Rate(NamedTuple):
    most: int
    seconds: float


def _tidy(text: str) -> str:
    found = re.fullmatch(r"([0-9]{1,6})\s*/\s*([a-z]+)", text.strip().lower())
    if not found or found[2] not in _UNITS or not 1 <= int(found[1]) <= MAX_COUNT:
        raise ValueError(f'write it like "10/s", "100/m" or "1000/h", with 1 to {MAX_COUNT:,}')
    return f"{int(found[1])}/{_UNITS[found[2]]}"


RateText = Annotated[str, BeforeValidator(lambda value: _tidy(str(value)))]


def rate_of(text: str) -> Rate:
    """For a checked `RateText`."""
    count, _, unit = text.partition("/")
    return Rate(int(count), _PERIODS[unit])


@dataclass(slots=True)
class Permit:
    """Leave for one start or one call. It counts from the latest moment that this may have been."""

    at: float | None = None
    """None until it has begun."""

    def begin(self, now: float) -> None:
        self.at = now + SETTLES_WITHIN

    def end(self, now: float) -> None:
        """One that never began counts for nothing."""
        self.at = -math.inf if self.at is None else min(self.at, now)


class Window:
    """Each permit waits a whole period after the one that came `most` before it."""

    def __init__(self) -> None:
        self._permits = deque[Permit]()

    def free_at(self, rate: Rate, now: float, ahead: int = 0) -> float:
        """The earliest time of a permit, if `ahead` others are to come first."""
        rounds, place = divmod(ahead, rate.most)
        index = len(self._permits) - rate.most + place
        free = now
        if index >= 0:
            earlier = self._permits[index].at
            free = max(now, (now if earlier is None else earlier) + rate.seconds + _PAST_THE_PERIOD)
        return free + rounds * rate.seconds

    def take(self, rate: Rate, at: float | None = None) -> Permit:
        self._permits.append(Permit(at))
        while len(self._permits) > rate.most:
            self._permits.popleft()
        return self._permits[-1]

    def is_unused(self, rate: Rate, now: float) -> bool:
        return self.free_at(rate, now, rate.most - 1) <= now and self.free_at(rate, now) <= now


def until_next_look(delay: float) -> float:
    """A wait for a permit may turn out shorter than it seems, as earlier ones settle."""
    return max(delay - SETTLES_WITHIN, min(delay, _LOOK_SECONDS))
