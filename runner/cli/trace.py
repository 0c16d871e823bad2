"""`trace`: an event, its runs and their logs as a timeline."""

from collections import defaultdict
from datetime import datetime

from runner.cli.options import Json, OnlyTenant
from runner.cli.output import brief, entry_pieces, say, show_dropped, show_ending, show_json, styled
from runner.client import Client
from runner.model.runs import Logs, Result
from runner.model.views import EventView, Trace
from runner.model.waits import SUSPENDED

_EVENT_INDENT = " " * 14
_ATTEMPT_INDENT = " " * 16
_CLOCK_SLACK = 0.05


def _are_of(logs: Logs, result: Result) -> bool:
    """A suspended attempt shares its number with what follows, so only the time tells."""
    if result.status not in SUSPENDED or not logs.entries or result.started_at is None:
        return True
    took = (logs.entries[0].time - result.started_at).total_seconds()
    return took <= (result.duration_ms or 0) / 1000 + _CLOCK_SLACK


class _Timeline:
    """Prints a trace, with each time as an offset from its first event."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._start = trace.events[0].stored_at
        self._unshown_logs: dict[tuple[str, int], list[Logs]] = defaultdict(list)
        for record in trace.logs:
            self._unshown_logs[record.run_id, record.attempt].append(record)

    def show(self) -> None:
        say(
            ("Trace ", "bold"),
            (self._trace.correlation_id, "bold"),
            (f"  {brief(self._start)} UTC", "dim"),
        )
        for event in self._trace.leading_events():
            self._show_event(event)
        if self._trace.truncated:
            say(
                (
                    "This is only a part. Trace an event's or a run's own ID to see that one.",
                    "yellow",
                )
            )

    def _show_event(self, event: EventView) -> None:
        origin = f"replay of {event.replay_of}" if event.replay_of else f"from {event.source}"
        say(
            self._offset(event.stored_at),
            (event.type, "bold"),
            f" for {event.tenant}, {origin}",
            (f"  {event.event_id}, {event.size:,} bytes", "dim"),
        )
        if event.note is not None:
            say(_EVENT_INDENT, (event.note, "yellow"))
        for run in self._trace.runs:
            if run.run_id in event.run_ids:
                self._show_run(run)

    def _show_run(self, run: Result) -> None:
        records = [each for each in self._trace.attempts if each.run_id == run.run_id]
        for record in records:
            self._show_attempt(record)
        if run.status in ("queued", "running") or not records:  # a long wait outlives its record
            self._show_attempt(run)
        for id in run.replayed_as:
            say((f"{_ATTEMPT_INDENT}replayed as {id}", "dim"))

    def _show_attempt(self, result: Result) -> None:
        took = f" in {result.duration_ms:.1f} ms" if result.duration_ms else ""
        which = "" if result.called_off else f", attempt {result.attempt}"
        say(
            self._offset(result.started_at),
            f"  {result.app} v{result.version}{which}: ",
            styled(result.status),
            (f"{took}  {result.run_id}", "dim"),
        )
        unshown = self._unshown_logs[result.run_id, result.attempt]
        if result.started_at and unshown and _are_of(unshown[0], result):
            self._show_logs(unshown.pop(0))
        show_ending(result, _ATTEMPT_INDENT)
        if result.waiting_for is None and (result.next_attempt_at or result.approval_id):
            awaited = result.approval_id or brief(result.next_attempt_at)
            say((f"{_ATTEMPT_INDENT}waits for {awaited}", "dim"))

    def _show_logs(self, logs: Logs) -> None:
        for entry in logs.entries:
            say(self._offset(entry.time), "    ", *entry_pieces(entry, _ATTEMPT_INDENT))
        show_dropped(logs.dropped, _ATTEMPT_INDENT)

    def _offset(self, time: datetime | None) -> tuple[str, str]:
        """The first column of a line, which is blank if there is no time."""
        text = ""
        if time is not None:
            seconds = max(0, (time - self._start).total_seconds())
            text = f"+{seconds:.3f}s"
        return f"{text:>10}  ", "dim"


def show_trace(trace: Trace) -> None:
    _Timeline(trace).show()


def trace(id: str, /, *, tenant: OnlyTenant = None, as_json: Json = False) -> None:
    """Show an event, its runs and their logs as a timeline.

    Parameters
    ----------
    id
        A correlation, event, run or trace ID.
    """
    with Client() as client:
        found = client.trace(id, tenant=tenant)
    if as_json:
        show_json(found)
    else:
        show_trace(found)
