"""Turns the overview's points into the shapes of a chart, on a square of 100 by 100."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Series:
    name: str
    tone: str
    values: Sequence[float | None]


@dataclass(frozen=True)
class Chart:
    title: str
    kind: str
    """`bars` or `lines`."""
    paths: list[tuple[Series, str]]
    dots: list[tuple[Series, str]]
    """Where a line has a point with no neighbour."""
    levels: list[str]
    """The labels of the top, the middle and the bottom."""
    times: list[str]
    readings: list[str]
    """What each step says when it is pointed at."""
    peak: str | None


def ceiling(highest: float) -> float:
    """A round number at or above it, whose half is whole."""
    if highest <= 2:
        return 2
    power = 10 ** math.floor(math.log10(highest))
    steps = (2, 4, 6, 8, 10) if power == 1 else (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10)
    return float(next(step * power for step in steps if step * power >= highest))


def chart(
    title: str, kind: str, times: list[datetime], series: list[Series], show: Callable[[float], str]
) -> Chart:
    highest = max((value or 0 for each in series for value in each.values), default=0)
    top, draw = ceiling(highest), _bars if kind == "bars" else _line
    days = (times[-1] - times[0]).total_seconds() > 36 * 3600
    readings = [
        f"{time:%b %d, %H:%M} UTC"
        + "".join(f"\n{x.name}: {show(v)}" for x in series if (v := x.values[at]) is not None)
        for at, time in enumerate(times)
    ]
    return Chart(
        title,
        kind,
        [(each, draw(each.values, top)) for each in series],
        [(each, _dots(each.values, top)) for each in series if kind == "lines"],
        [show(top), show(top / 2), "0"],
        [f"{times[at]:{'%b %d' if days else '%H:%M'}}" for at in (0, len(times) // 2, -1)],
        readings,
        show(highest) if highest else None,
    )


def _bars(values: Sequence[float | None], top: float) -> str:
    width = 100 / len(values)
    return "".join(
        f"M{(at + 0.12) * width:.2f} 100v-{max(value / top * 100, 1):.2f}h{width * 0.76:.2f}V100z"
        for at, value in enumerate(values)
        if value
    )


def _line(values: Sequence[float | None], top: float) -> str:
    """Broken where nothing was measured."""
    path, joined = "", False
    for at, value in enumerate(values):
        if value is not None:
            path += ("L" if joined else "M") + _point(at, len(values), value / top)
        joined = value is not None
    return path


def _dots(values: Sequence[float | None], top: float) -> str:
    around = [None, *values, None]
    return "".join(
        f"M{_point(at, len(values), value / top)}h0.01"
        for at, value in enumerate(values)
        if value is not None and around[at] is None and around[at + 2] is None
    )


def _point(at: int, steps: int, height: float) -> str:
    return f"{(at + 0.5) / steps * 100:.2f} {100 - height * 100:.2f}"
