"""Turns the overview's points into the shapes of a chart, on a square of 100 by 100."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

_MAX_SECONDS_BY_CLOCK = 36 * 3600
"""A chart that spans more than this is labelled with dates, and not with times of day."""
_BAR_MARGIN = 0.12
_BAR_WIDTH = 0.76
"""A bar's margin and width are shares of one step."""
_MIN_BAR_HEIGHT = 1


@dataclass(frozen=True)
class Series:
    """One named quantity, with a value for each step: None where nothing was measured."""

    name: str
    tone: str
    values: Sequence[float | None]


@dataclass(frozen=True)
class Chart:
    """The SVG paths and the labels that the template draws one chart from."""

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
    """The top of a chart: a round number at or above `highest`, whose half is whole."""
    if highest <= 2:
        return 2
    power = 10 ** math.floor(math.log10(highest))
    factors = (2, 4, 6, 8, 10) if power == 1 else (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10)
    return float(next(factor * power for factor in factors if factor * power >= highest))


def chart(
    title: str, kind: str, times: list[datetime], series: list[Series], show: Callable[[float], str]
) -> Chart:
    highest = max((value or 0 for each in series for value in each.values), default=0)
    top = ceiling(highest)
    draw = _bars if kind == "bars" else _line
    seconds = (times[-1] - times[0]).total_seconds()
    time_format = "%b %d" if seconds > _MAX_SECONDS_BY_CLOCK else "%H:%M"
    labelled_times = (times[0], times[len(times) // 2], times[-1])
    return Chart(
        title=title,
        kind=kind,
        paths=[(each, draw(each.values, top)) for each in series],
        dots=[(each, _dots(each.values, top)) for each in series if kind == "lines"],
        levels=[show(top), show(top / 2), "0"],
        times=[time.strftime(time_format) for time in labelled_times],
        readings=[_reading(step, time, series, show) for step, time in enumerate(times)],
        peak=show(highest) if highest else None,
    )


def _reading(step: int, time: datetime, series: list[Series], show: Callable[[float], str]) -> str:
    lines = [f"{time:%b %d, %H:%M} UTC"]
    for each in series:
        value = each.values[step]
        if value is not None:
            lines.append(f"{each.name}: {show(value)}")
    return "\n".join(lines)


def _bars(values: Sequence[float | None], top: float) -> str:
    step_width = 100 / len(values)
    width = step_width * _BAR_WIDTH
    path = ""
    for step, value in enumerate(values):
        if value:
            left = (step + _BAR_MARGIN) * step_width
            height = max(value / top * 100, _MIN_BAR_HEIGHT)
            path += f"M{left:.2f} 100v-{height:.2f}h{width:.2f}V100z"
    return path


def _line(values: Sequence[float | None], top: float) -> str:
    """The path of a line, which is broken where nothing was measured."""
    path = ""
    joined = False
    for step, value in enumerate(values):
        if value is not None:
            command = "L" if joined else "M"
            path += command + _point(step, len(values), value / top)
        joined = value is not None
    return path


def _dots(values: Sequence[float | None], top: float) -> str:
    """The path of the points that have no neighbour, which a line would not show."""
    path = ""
    for step, value in enumerate(values):
        before = values[step - 1] if step > 0 else None
        after = values[step + 1] if step + 1 < len(values) else None
        if value is not None and before is None and after is None:
            path += f"M{_point(step, len(values), value / top)}h0.01"
    return path


def _point(step: int, steps: int, height: float) -> str:
    """The coordinates of the middle of a step, at a height from 0 to 1."""
    return f"{(step + 0.5) / steps * 100:.2f} {100 - height * 100:.2f}"
