"""Lays a trace out as rows: each event, its runs, their waits and attempts, and their calls."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from runner.model.outcome import LogEntry
from runner.model.runs import FINAL, Logs, Result
from runner.model.text import dumps
from runner.model.views import EventView, Trace
from runner.web.console.timescale import Timescale

CALLS = ("http", "step", "tool", "emit")
_MAX_CALLS = 2000
_MAX_OUTPUT = 1 << 20
"""Bytes of logs and results on one page. The run that was asked for is always shown whole."""
_WAITS = {"retrying": "Wait before the retry", "awaiting_approval": "Wait for approval"}


@dataclass
class Row:
    kind: str
    """`event`, `run`, `wait`, `attempt`, or one of CALLS."""
    id: str
    depth: int
    label: str
    start: float
    end: float
    status: str = ""
    event: EventView | None = None
    result: Result | None = None
    logs: list[Logs] = field(default_factory=list)
    folded: bool = False
    """Its output is left out, for the page's size."""
    reply: str = ""
    """An HTTP call's status, apart from its label so that a long URL does not hide it."""


class Waterfall:
    def __init__(self, trace: Trace, now: float, asked_for: str = "") -> None:
        self._now, self._asked_for = now, asked_for
        self._room, self._calls_left = _MAX_OUTPUT, _MAX_CALLS
        self._runs = {run.run_id: run for run in trace.runs}
        self._attempts: dict[str, list[Result]] = defaultdict(list)
        self._logs: dict[tuple[str, int], list[Logs]] = defaultdict(list)
        self._emitted: dict[str | None, list[EventView]] = defaultdict(list)
        for attempt in trace.attempts:
            self._attempts[attempt.run_id].append(attempt)
        for logs in trace.logs:
            self._logs[logs.run_id, logs.attempt].append(logs)
        for event in trace.events:
            self._emitted[event.emitted_by if event.emitted_by in self._runs else None].append(
                event
            )
        self.rows = [row for event in self._emitted[None] for row in self._event(event, 0)]
        start, end = min(x.start for x in self.rows), max(x.end for x in self.rows)
        self.seconds = end - start
        busy = ((row.start, row.end) for row in self.rows if row.kind == "attempt")
        self.scale = Timescale(start, end, busy)

    def _event(self, event: EventView, depth: int) -> Iterator[Row]:
        time = event.stored_at.timestamp()
        yield Row("event", f"event-{event.number}", depth, event.type, time, time, event=event)
        for run in (self._runs[id] for id in event.run_ids if id in self._runs):
            inside = list(self._history(run, time, depth + 2))
            end = max((row.end for row in inside), default=time)
            yield Row("run", run.run_id, depth + 1, run.app, time, end, run.status, event, run)
            yield from inside
            for emitted in self._emitted[run.run_id]:
                yield from self._event(emitted, depth + 2)

    def _history(self, run: Result, since: float, depth: int) -> Iterator[Row]:
        waiting = "Wait in the queue"
        for at, attempt in enumerate(self._attempts[run.run_id]):
            id = f"{run.run_id}-{at}"
            start = max(since, attempt.started_at.timestamp()) if attempt.started_at else since
            end = start + (attempt.duration_ms or 0) / 1000
            yield Row("wait", f"{id}-wait", depth, waiting, since, start)
            label = f"Attempt {attempt.attempt}"
            row = Row("attempt", id, depth, label, start, end, attempt.status, result=attempt)
            self._fill(row, attempt)
            yield row
            yield from self._calls(row)
            since, waiting = end, _WAITS.get(attempt.status, waiting)
        if run.status not in FINAL:
            label = f"Attempt {run.attempt} is running" if run.status == "running" else waiting
            yield Row("wait", f"{run.run_id}-now", depth, label, since, max(since, self._now))

    def _fill(self, row: Row, attempt: Result) -> None:
        """An attempt that awaited approval shares its number with the next, so time decides."""
        unclaimed = self._logs[attempt.run_id, attempt.attempt]
        if unclaimed and attempt.status == "awaiting_approval":
            entries = unclaimed[0].entries
            if entries and entries[0].time.timestamp() > row.end + 0.05:
                unclaimed = []
        logs = [unclaimed.pop(0)] if unclaimed else []
        if attempt.run_id != self._asked_for:
            row.folded = self._room <= 0
            self._room -= 0 if row.folded else len(dumps([attempt.result, attempt.error, logs]))
        row.logs = [] if row.folded else logs

    def _calls(self, attempt: Row) -> list[Row]:
        rows: list[Row] = []
        for at, entry in enumerate(x for logs in attempt.logs for x in logs.entries):
            if self._calls_left and (row := _call(attempt, at, entry)):
                self._calls_left -= 1
                first = len(rows)  # a step is logged after the calls that were made inside it
                while row.kind == "step" and first and _is_inside(rows[first - 1], row):
                    first -= 1
                    rows[first].depth += 1
                rows.insert(first, row)
        return rows


def _is_inside(call: Row, step: Row) -> bool:
    return step.end > step.start and (call.start + call.end) / 2 > step.start


def _call(attempt: Row, at: int, entry: LogEntry) -> Row | None:
    """A handler can log these fields itself, so nothing is assumed of them."""
    kind, milliseconds = entry.fields.get("call"), entry.fields.get("duration_ms")
    if kind not in CALLS or not isinstance(milliseconds, int | float):
        return None
    if not 0 <= milliseconds < 1e9:
        return None
    end = min(max(entry.time.timestamp(), attempt.start), attempt.end)
    start, status = max(end - milliseconds / 1000, attempt.start), entry.fields.get("status")
    failed = kind == "http" and not (isinstance(status, int) and status < 400)
    id, depth = f"{attempt.id}-call-{at}", attempt.depth + 1
    label = entry.message.removeprefix(f"{kind} ").removesuffix(f" → {status}")
    reply = str(status or "no reply")[:20] if kind == "http" else ""
    return Row(str(kind), id, depth, label, start, end, "failed" if failed else "", reply=reply)
