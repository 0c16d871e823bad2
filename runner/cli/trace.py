"""`trace`: an event, its runs and their logs as a timeline."""

from collections import defaultdict
from datetime import datetime

from runner.cli.options import Json
from runner.cli.output import brief, entry_pieces, say, show_ending, show_entries, show_json, styled
from runner.client import Client
from runner.model.runs import Logs, Result
from runner.model.views import Trace

_INDENT = " " * 14


def show_trace(found: Trace) -> None:
    start = found.events[0].stored_at
    logs: dict[tuple[str, int], list[Logs]] = defaultdict(list)
    for record in found.logs:
        logs[record.run_id, record.attempt].append(record)

    def at(time: datetime | None) -> tuple[str, str]:
        offset = f"+{max(0, (time - start).total_seconds()):.3f}s" if time else ""
        return f"{offset:>10}  ", "dim"

    def show_attempt(result: Result) -> None:
        took = f" in {result.duration_ms:.1f} ms" if result.duration_ms else ""
        say(
            at(result.started_at),
            f"  {result.app} v{result.version}, attempt {result.attempt}: ",
            styled(result.status),
            (f"{took}  {result.run_id}", "dim"),
        )
        if result.started_at and (waiting := logs.get((result.run_id, result.attempt))):
            record = waiting.pop(0)
            for entry in record.entries:
                say(at(entry.time), "    ", *entry_pieces(entry, _INDENT + "  "))
            show_entries([], record.dropped, _INDENT + "  ")
        show_ending(result, _INDENT + "  ")
        if result.next_attempt_at or result.approval_id:
            awaited = result.approval_id or brief(result.next_attempt_at)
            say((f"{_INDENT}  waits for {awaited}", "dim"))

    say(("Trace ", "bold"), (found.correlation_id, "bold"), (f"  {brief(start)} UTC", "dim"))
    for event in found.events:
        origin = f"replay of {event.replay_of}" if event.replay_of else f"from {event.source}"
        say(
            at(event.stored_at),
            (event.type, "bold"),
            f" for {event.tenant}, {origin}",
            (f"  {event.event_id}, {event.size:,} bytes", "dim"),
        )
        if event.note is not None:
            say(_INDENT, (event.note, "yellow"))
        for run in (each for each in found.runs if each.run_id in event.run_ids):
            for attempt in (each for each in found.attempts if each.run_id == run.run_id):
                show_attempt(attempt)
            if run.status in ("queued", "running"):
                show_attempt(run)
    if found.truncated:
        say(("Only the first events and runs are shown.", "yellow"))


def trace(id: str, /, *, as_json: Json = False) -> None:
    """Show an event, its runs and their logs as a timeline.

    Parameters
    ----------
    id
        A correlation, event, run or trace ID.
    """
    with Client() as client:
        found = client.trace(id)
    show_json(found) if as_json else show_trace(found)
