"""What tenants have used, by app and hour, and how each result is added to that exactly once."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypedDict

from runner.model.base import FORMAT, Record
from runner.model.times import Time, stamp

HOUR = 3600
_HOURS_IN_A_RECORD = 7 * 24


class Usage(Record):
    """One installation's, in one hour."""

    tenant: str
    app: str
    hour: Time
    runs: int
    attempts: int
    cpu_ms: float
    http_calls: int


class Used(NamedTuple):
    """What one result adds."""

    seq: int
    time: float
    tenant: str
    app: str
    runs: int
    attempts: int
    cpu_microseconds: int
    http_calls: int

    @property
    def key(self) -> str:
        return f"{self.tenant}.{self.app}.{week_of(self.time)}"


class Counted(TypedDict):
    """How far the results have been counted. A power loss may give a number out again."""

    format: int
    seq: int
    time: float


class Week(Counted):
    hours: dict[str, list[int]]
    """By the hour's number: runs, attempts, microseconds of CPU, and HTTP calls."""


def week_of(time: float) -> int:
    return int(time // HOUR // _HOURS_IN_A_RECORD)


def counted_through(old: Counted | None, used: Sequence[Used]) -> Counted:
    latest = max(old["time"] if old else 0, *(each.time for each in used))
    return Counted(format=FORMAT, seq=used[-1].seq, time=latest)


def added(week: Week | None, used: Sequence[Used]) -> Week:
    """`used` is in stored order. What the week has counted before is left out."""
    if week is not None:
        used = [each for each in used if each.seq > week["seq"] or each.time > week["time"]]
        if not used:
            return week
    hours = dict(week["hours"]) if week else {}
    for each in used:
        hour = str(int(each.time // HOUR))
        amounts = (each.runs, each.attempts, each.cpu_microseconds, each.http_calls)
        sums = hours.get(hour, [0] * len(amounts))
        hours[hour] = [so_far + more for so_far, more in zip(sums, amounts, strict=False)]
    return Week(**counted_through(week, used), hours=hours)


def hours_of(key: str, week: Week) -> Iterable[Usage]:
    tenant, app, _ = key.split(".")
    for hour, (runs, attempts, cpu_microseconds, http_calls, *_) in week["hours"].items():
        yield Usage.model_validate(
            {
                "tenant": tenant,
                "app": app,
                "hour": int(hour) * HOUR,
                "runs": runs,
                "attempts": attempts,
                "cpu_ms": cpu_microseconds / 1000,
                "http_calls": http_calls,
            }
        )


def as_csv(items: Iterable[Usage]) -> str:
    """No cell can be a formula, since a name starts with a letter or a digit, and has no quotes."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(Usage.model_fields))
    writer.writeheader()
    for item in items:
        writer.writerow(dict(item) | {"hour": stamp(item.hour.timestamp())})
    return text.getvalue()
