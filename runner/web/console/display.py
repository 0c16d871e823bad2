"""How times, sizes, statuses and links are written on a page."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from runner.model.schedules import show_local_time
from runner.model.text import dumps
from runner.model.times import stamp
from runner.model.units import show_duration, show_size
from runner.model.waits import SUSPENDED

_TONES = {
    "good": (
        "completed",
        "approved",
        "live",
        "active",
        "passed",
        "fixed",
        "dispatched",
        "connected",
        "recovered",
    ),
    "bad": (
        "failed",
        "failing",
        "suspended",
        "on_hold",
        "canary_rolled_back",
        "denied",
        "exceeded",
        "newly_failing",
        "error",
        "critical",
    ),
    "warn": (
        "retrying",
        *SUSPENDED,
        "pending",
        "paused",
        "needs_connection",
        "missing",
        "needs_consent",
        "near_quota",
        "degraded",
        "warning",
        "result_changed",
        "calls_changed",
        "cannot_tell",
        "inconclusive",
        "partly_judged",
        "awaiting_review",
    ),
    "busy": ("canary", "queued", "running", "waiting", "initializing", "ready"),
}


def link(path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, errors='backslashreplace')}" if given else path


def tone(status: str) -> str:
    """The CSS class that colours a status."""
    for name, statuses in _TONES.items():
        if status in statuses:
            return name
    return "plain"


def words(name: str) -> str:
    return name.replace("_", " ").capitalize()


def moment(time: datetime) -> str:
    time = time.astimezone(UTC)
    return f"{time:%b} {time.day}, {time:%H:%M:%S}"


def for_a_field(time: datetime | None) -> str:
    """As an input of the type datetime-local takes it, with nothing rounded off."""
    if time is None:
        return ""
    return stamp(time.timestamp()).removesuffix("Z").removesuffix(".000").removesuffix(":00")


def clock(time: datetime) -> str:
    """The time of day, to the millisecond."""
    return f"{time.astimezone(UTC):%H:%M:%S.%f}"[:-3]


def elapsed(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "–"
    for unit, length in (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000)):
        if milliseconds >= length:
            decimals = 2 if unit == "s" else 1
            return f"{round(milliseconds / length, decimals):g} {unit}"
    decimals = 1 if milliseconds < 10 else 0
    return f"{round(milliseconds, decimals):g} ms"


def size(count: int) -> str:
    for unit, length in (("MB", 10**6), ("kB", 10**3)):
        if count >= length:
            return f"{count / length:.1f} {unit}"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"


def plain(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dumps(value).decode()


FILTERS: dict[str, Callable[..., Any]] = {
    "tone": tone,
    "words": words,
    "moment": moment,
    "clock": clock,
    "stamp": lambda time: time and stamp(time.timestamp()),
    "for_a_field": for_a_field,
    "local_time": lambda time, zone: show_local_time(time.timestamp(), zone),
    "elapsed": elapsed,
    "size": size,
    "counted": counted,
    "clip": clip,
    "plain": plain,
    "zip": zip,
    "grouped": "{:,}".format,
    "amount": "{:,f}".format,
    "duration_setting": show_duration,
    "size_setting": show_size,
}
