"""[[schedule]] in app.toml, and the times at which it ticks."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from itertools import islice, pairwise
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, model_validator

from runner.model.base import Input
from runner.model.iparams import Iparam
from runner.model.names import Call, Name, digest
from runner.model.units import Duration, show_duration

SPREAD_SECONDS = 30
"""Each installation's cron ticks come up to this much after their time, always by the same."""
LONGEST_PERIOD = 366 * 86400
NEXT_TIMES = 3
"""How many are shown."""
_LONGEST_CLOCK_CHANGE = 3 * 3600
_ZONE_EXAMPLE = 'a time zone such as "Europe/Berlin" or "UTC"'
_CRON_EXAMPLE = 'Write minute, hour, day, month and weekday, such as "0 8 * * MON-FRI"'
_CRON_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}


def zone_named(text: object) -> str | None:
    """The zone's proper name, if the text names one in any letter case."""
    return _zones().get(text.strip().lower()) if isinstance(text, str) else None


def _check_zone(text: str) -> str:
    if (zone := zone_named(text)) is None:
        raise ValueError(f"write {_ZONE_EXAMPLE}")
    return zone


def _check_cron(text: str) -> str:
    line = " ".join(text.split())
    line = _CRON_WORDS.get(line.lower(), line)
    if len(line.split()) != 5:
        raise ValueError(f"this is not five fields. {_CRON_EXAMPLE}")
    try:
        next(CronSim(line, datetime.now(UTC)))
    except CronSimError as error:
        raise ValueError(f"{str(error).lower()}. {_CRON_EXAMPLE}") from None
    except StopIteration:
        raise ValueError(f"this time never comes. {_CRON_EXAMPLE}") from None
    return line


def _check_period(seconds: float) -> float:
    if not 1 <= seconds <= LONGEST_PERIOD:
        raise ValueError('write from "1s" to "366d", such as "15m"')
    return seconds


def show_local_time(time: float, zone: str) -> str:
    moment = datetime.fromtimestamp(time, ZoneInfo(zone))
    return moment.strftime("%a %Y-%m-%d %H:%M:%S").removesuffix(":00")


class ZoneIparam(Iparam):
    """An iparam that a schedule takes its zone from. Left blank, it counts as absent."""

    def problem(self, value: Any) -> str | None:
        if problem := super().problem(value):
            return problem
        return None if value == "" or zone_named(value) else f"must be {_ZONE_EXAMPLE}"


@dataclass(frozen=True, slots=True)
class Timetable:
    """When one installation's schedule ticks. Times are seconds since the epoch."""

    cron: str | None
    every: float | None
    zone: str
    start: float = 0
    """`every` counts from here."""
    offset: float = 0
    """How long after its time a tick is made."""

    @property
    def rule(self) -> str:
        """Changes whenever the times do."""
        return digest(self.cron, self.every, self.zone)

    def times_after(self, time: float) -> Iterator[float]:
        while (time := self.next_after(time)) < math.inf:
            yield time

    def next_after(self, time: float) -> float:
        if self.every is not None:
            periods = math.floor((time - self.start) / self.every) - 1
            # Times are rounded, so that a stored one is always recognised.
            while (tick := round(self.start + periods * self.every, 3)) <= time:
                periods += 1
            return tick
        assert self.cron is not None
        # In the hour that a clock change repeats, cronsim may offer a time that has passed.
        ticks = CronSim(self.cron, datetime.fromtimestamp(time, ZoneInfo(self.zone)))
        return next((each for each in map(datetime.timestamp, ticks) if each > time), math.inf)

    def last_between(self, after: float, until: float) -> float | None:
        """The latest tick that is after one time, and not after another."""
        last = self.next_after(after)
        if last > until:
            return None
        if self.next_after(last) > until:
            return last
        for tick in self.times_after(max(after, self._shortly_before_the_last(until))):
            if tick > until:
                break
            last = tick
        return last

    def _shortly_before_the_last(self, time: float) -> float:
        if self.every is not None:
            return time - 2 * self.every
        assert self.cron is not None
        moment = datetime.fromtimestamp(time, ZoneInfo(self.zone))
        earlier = next(CronSim(self.cron, moment, reverse=True), moment)
        return min(earlier.timestamp(), time) - _LONGEST_CLOCK_CHANGE


class Schedule(Input):
    """One [[schedule]] table."""

    name: Name
    cron: Annotated[str, Field(max_length=500), AfterValidator(_check_cron)] | None = None
    every: Annotated[Duration, AfterValidator(_check_period)] | None = None
    timezone: Annotated[str, AfterValidator(_check_zone)] = "UTC"
    timezone_iparam: str | None = None
    """If that iparam has no value, `timezone` applies."""
    call: Call = "handler:handler"

    @model_validator(mode="after")
    def _has_one_kind_of_time(self) -> Self:
        if (self.cron is None) == (self.every is None):
            raise ValueError('give either cron = "0 8 * * *" or every = "15m"')
        return self

    def describe(self) -> str:
        return self.cron or f"every {show_duration(self.every or 0)}"

    def timetable(self, iparams: Mapping[str, Any], installation: str, since: float) -> Timetable:
        """For one installation, by its ID and the time that it was made."""
        if self.cron is None:  # these are spread already, by when each was installed
            return Timetable(None, self.every, "UTC", start=math.floor(since))
        zone = zone_named(iparams.get(self.timezone_iparam or "")) or self.timezone
        milliseconds = int(digest(installation), 16) % (SPREAD_SECONDS * 1000)
        return Timetable(self.cron, None, zone, offset=milliseconds / 1000)

    def shortest_period(self) -> float:
        if self.every is not None:
            return self.every
        times = list(islice(Timetable(self.cron, None, "UTC").times_after(0), 200))
        return min((later - each for each, later in pairwise(times)), default=math.inf)
