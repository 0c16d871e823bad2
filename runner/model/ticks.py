"""Which tick an installation is owed, and the event that stands for one."""

from typing import TypedDict

from runner.model.base import FORMAT
from runner.model.catalog import Installation
from runner.model.events import SCHEDULE_SOURCE, Event
from runner.model.names import digest
from runner.model.schedules import Timetable
from runner.model.text import dumps
from runner.model.times import stamp


class Progress(TypedDict):
    """How far one installation's schedule has got."""

    format: int
    rule: str
    """Of the timetable that `after` belongs to."""
    after: float
    """No tick is owed up to this time."""
    previous_at: float | None
    run_id: str | None
    """With `previous_at`, of the last tick that was not skipped."""


def key_of(installation: Installation, name: str) -> str:
    return f"{installation.tenant}.{installation.id}.{name}"


def order_key_of(name: str) -> str:
    """A schedule's runs share this, so that they never overlap."""
    return digest(SCHEDULE_SOURCE, name)


def in_force(
    stored: Progress | None,
    timetable: Timetable,
    installation: Installation,
    live_since: float,
    running_since: float,
) -> Progress:
    """The progress under today's timetable. Nothing is owed from before that, or from a pause."""
    progress = stored or Progress(format=FORMAT, rule="", after=0, previous_at=None, run_id=None)
    after = progress["after"]
    if progress["rule"] != timetable.rule:
        after = max(after, installation.updated_at.timestamp(), live_since)
    after = max(after, running_since - timetable.offset)
    return {**progress, "rule": timetable.rule, "after": after}


def tick_body(at: float, previous_at: float | None) -> bytes:
    previous = None if previous_at is None else stamp(previous_at)
    return dumps({"scheduled_at": stamp(at), "previous_at": previous})


def tick_event(
    installation: Installation,
    name: str,
    at: float,
    previous_at: float | None,
    *,
    skipped_for: str | None = None,
    by_hand: bool = False,
) -> Event:
    """Its ID follows from its time, so the store drops a second copy, from whichever worker."""
    unique = digest(installation.id, name, at, by_hand)
    return Event(
        tenant=installation.tenant,
        type=name,
        source=SCHEDULE_SOURCE,
        id=f"tick_{unique[:24]}",
        correlation_id=unique,
        body=tick_body(at, previous_at),
        content_type="application/json",
        tick={"app": installation.app, "installation": installation.id, "skipped_for": skipped_for},
    )
