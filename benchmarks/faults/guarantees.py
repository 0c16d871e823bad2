"""Holds what the streams contain at the end against what the service promises.

Only a `Cut` excuses anything, and only for the events, runs and keys from which it took something.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from benchmarks.faults.history import Record, Stored
from benchmarks.faults.report import Report
from benchmarks.faults.workload import ORDERED, UNSET, Sent, key_of, place_of

Key = tuple[str, str]
"""A tenant, and one of its order keys."""


@dataclass(frozen=True)
class Cut:
    """What was taken off the streams while nothing ran."""

    time: float
    events: Sequence[Stored] = ()
    finals: Sequence[Record] = ()
    state: Collection[Key] = ()
    """The keys that lost a write to the ordered app's state."""

    def disturbed_keys(self) -> set[Key]:
        """Those whose state may no longer be what their last recorded run left."""
        events = [each.sent for each in self.events if ORDERED in each.sent.apps]
        events += [record.sent for record in self.finals if record.app == ORDERED]
        return {*self.state, *map(_key, events)}


def _key(event: Sent) -> Key:
    return event.tenant, key_of(event.id)


def check(
    acknowledged: Collection[Sent],
    events: Sequence[Stored],
    records: Sequence[Record],
    cuts: Sequence[Cut] = (),
) -> Report:
    """`acknowledged` leaves out the events that were cut off and not acknowledged again."""
    problems = [
        *_stored_once(acknowledged, events),
        *_ended_once(events, records),
        *_accounted_for(events, records, cuts),
        *_in_stored_order(events, records, cuts),
        *_state_carried_on(records, cuts),
    ]
    retries = Counter(x.error_kind for x in records if x.status == "retrying")
    figures = {
        "events acknowledged": len(acknowledged),
        "runs expected": sum(len(each.sent.apps) for each in events),
        "final outcomes": sum(record.is_final for record in records),
        "attempts that the handler failed": retries.pop("runtime", 0),
        "attempts that a fault cut short": retries.total(),
    }
    if cuts:
        figures["events cut off"] = sum(len(cut.events) for cut in cuts)
        figures["final records cut off"] = sum(len(cut.finals) for cut in cuts)
        figures["runs ended for want of their event"] = sum(map(_lacked_its_event, records))
    return Report(figures, problems)


def _lacked_its_event(record: Record) -> bool:
    return record.status == "failed" and record.error_kind == "event" and not record.event_id


def _stored_once(acknowledged: Collection[Sent], events: Sequence[Stored]) -> Iterator[str]:
    counts = Counter(each.sent for each in events)
    for event in sorted(acknowledged):
        if event not in counts:
            yield f"{event.tenant} {event.id} was acknowledged, and is not stored"
    for event, count in counts.items():
        if count > 1:
            yield f"{event.tenant} {event.id} is stored {count} times"


def _ended_once(events: Sequence[Stored], records: Sequence[Record]) -> Iterator[str]:
    finals = [record for record in records if record.is_final]
    counts = Counter((record.correlation_id, record.sent, record.app) for record in finals)
    for event in events:
        for app in event.sent.apps:
            count = counts[event.correlation_id, event.sent, app]
            name = f"{event.sent.tenant} {app} {event.sent.id} (event {event.seq})"
            if count == 0:
                yield f"{name} has no final record"
            elif count > 1:
                yield f"{name} has {count} final records"
    for run_id, count in Counter(record.run_id for record in finals).items():
        if count > 1:
            yield f"{run_id} has {count} final records"


def _accounted_for(
    events: Sequence[Stored], records: Sequence[Record], cuts: Sequence[Cut]
) -> Iterator[str]:
    """Each record is of a real run, whose handler was given the right body and got through."""
    stored = {run_id for event in events for run_id in event.run_ids}
    cut_at = {run_id: cut.time for cut in cuts for event in cut.events for run_id in event.run_ids}
    for run_id in stored & cut_at.keys():
        yield f"{run_id} is the ID of a stored event's run, and of one whose event was cut off"
    for record in records:
        if record.run_id in cut_at and record.time > cut_at[record.run_id]:
            if not _lacked_its_event(record):
                yield f"{record} is {record.status}, though its event had been cut off"
        elif record.run_id not in stored and record.run_id not in cut_at:
            yield f"{record} is {record.status}, and is the run of no event"
        elif record.status == "completed":
            if record.result["id"] != record.event_id:
                yield f"{record} was given the body of {record.result['id']}"
        elif record.is_final:
            yield f"{record} ended {record.status}: {record.error_kind}: {record.error_message}"


def _in_stored_order(
    events: Sequence[Stored], records: Sequence[Record], cuts: Sequence[Cut]
) -> Iterator[str]:
    by_run = {run_id: event for event in events for run_id in event.run_ids}
    may_run_again = {record.run_id for cut in cuts for record in cut.finals}
    latest: dict[Key, int] = defaultdict(int)
    for record in records:
        if record.app != ORDERED or record.run_id not in by_run:
            continue
        event = by_run[record.run_id]
        key = _key(event.sent)
        if event.seq < latest[key] and record.run_id not in may_run_again:
            yield f"{record} is {record.status} after a later event's record"
        latest[key] = max(latest[key], event.seq)


def _state_carried_on(records: Sequence[Record], cuts: Sequence[Cut]) -> Iterator[str]:
    """A handler finds what the last one on its key left, or what its own broken attempt did.

    This shows a run that went out of turn, or ran again, and left no record of it.
    """
    disturbed_at = defaultdict(list)
    for cut in cuts:
        for key in cut.disturbed_keys():
            disturbed_at[key].append(cut.time)
    previous: dict[Key, Record] = {}
    for record in records:
        if record.app != ORDERED or record.status != "completed" or "before" not in record.result:
            continue
        key = _key(record.sent)
        last = previous.get(key)
        previous[key] = record
        since = last.time if last else 0
        if any(since < time < record.time for time in disturbed_at[key]):
            continue
        left = place_of(last.event_id) if last else UNSET
        found = record.result["before"]
        if found not in (left, place_of(record.event_id)):
            yield f"{record} found {found} in its state, where {left} had been left"
