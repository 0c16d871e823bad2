"""Lays a trace out as rows: each event, its runs, their waits and attempts, and their calls."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from runner.model.outcome import LogEntry
from runner.model.runs import FINAL, Logs, Result
from runner.model.text import dumps
from runner.model.times import stamp
from runner.model.views import EventView, Trace
from runner.model.waits import AWAITING_APPROVAL, SUSPENDED, WAITING
from runner.web.console.display import link
from runner.web.console.timescale import Timescale

CALLS = ("http", "tcp", "step", "tool", "emit")
_MAX_CALLS = 2000
_MAX_OUTPUT = 1 << 20
"""Bytes of logs and results on one page. The run that was asked for is always shown whole."""
_MAX_CALL_MILLISECONDS = 1e9
_MAX_REPLY_LENGTH = 20
_CLOCK_SLACK = 0.05
"""Seconds after an attempt's end within which a log entry is still taken to be its own."""
_WAITS = {
    "retrying": "Wait before the retry",
    AWAITING_APPROVAL: "Wait for approval",
    WAITING: "Wait",
}


@dataclass
class Row:
    """One line of the waterfall, with the times that its bar spans."""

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
    """Whether its output is left out, to keep the page small."""
    reply: str = ""
    """An HTTP call's status, apart from its label so that a long URL does not hide it."""
    reply_link: str = ""
    """The page with the whole of that reply."""
    is_asked_for: bool = False
    is_last: bool = False
    """Whether it is its run's last attempt."""


class Waterfall:
    """A trace's rows in the order that they are drawn, and the scale for their times."""

    def __init__(self, trace: Trace, now: float, asked_for: str = "") -> None:
        self._now = now
        self._asked_for = asked_for
        self._output_left = _MAX_OUTPUT
        self._calls_left = _MAX_CALLS
        self._runs = {run.run_id: run for run in trace.runs}
        self._attempts: dict[str, list[Result]] = defaultdict(list)
        self._logs: dict[tuple[str, int], list[Logs]] = defaultdict(list)
        self._emitted: dict[str | None, list[EventView]] = defaultdict(list)
        self._found = trace.found
        for attempt in trace.attempts:
            self._attempts[attempt.run_id].append(attempt)
        self.attempts = sum(not attempt.called_off for attempt in trace.attempts)
        for logs in trace.logs:
            self._logs[logs.run_id, logs.attempt].append(logs)
        # An ID that names a whole chain, as a trace ID does, leaves the chain as it is.
        runs_found = {
            id for event in trace.events if event.number in trace.found for id in event.run_ids
        }
        for event in trace.leading_events():
            # An event stands under the run that emitted it, or else at the top, under None.
            is_lifted = event.number in trace.found and event.emitted_by not in runs_found
            is_nested = event.emitted_by in self._runs and not is_lifted
            self._emitted[event.emitted_by if is_nested else None].append(event)
        self.rows = [row for event in self._emitted[None] for row in self._event_rows(event, 0)]
        start = min(row.start for row in self.rows)
        end = max(row.end for row in self.rows)
        self.seconds = end - start
        busy = ((row.start, row.end) for row in self.rows if row.kind == "attempt")
        self.scale = Timescale(start, end, busy)

    def _event_rows(self, event: EventView, depth: int) -> Iterator[Row]:
        time = event.stored_at.timestamp()
        yield Row("event", f"event-{event.number}", depth, event.type, time, time, event=event)
        runs = [self._runs[id] for id in event.run_ids if id in self._runs]
        for run in sorted(runs, key=lambda run: run.run_id != self._asked_for):
            inside = list(self._rows_of_run(run, time, depth + 2))
            end = max((row.end for row in inside), default=time)
            if self._is_asked_for(run, event):
                for row in inside:
                    row.is_asked_for = True
            yield Row("run", run.run_id, depth + 1, run.app, time, end, run.status, event, run)
            yield from inside
            for emitted in self._emitted[run.run_id]:
                yield from self._event_rows(emitted, depth + 2)

    def _is_asked_for(self, run: Result, event: EventView) -> bool:
        if self._asked_for in self._runs:
            return run.run_id == self._asked_for
        return self._found == [event.number]

    def _rows_of_run(self, run: Result, since: float, depth: int) -> Iterator[Row]:
        """The run's waits and attempts by turns, each attempt followed by its calls."""
        wait_label = "Wait in the queue"
        records = self._attempts[run.run_id]
        last = sum(not record.called_off for record in records) - 1
        for index, attempt in enumerate(records):
            id = f"{run.run_id}-{index}"
            start = max(since, attempt.started_at.timestamp()) if attempt.started_at else since
            end = start + (attempt.duration_ms or 0) / 1000
            yield Row("wait", f"{id}-wait", depth, wait_label, since, start)
            if attempt.called_off:
                break
            label = f"Attempt {attempt.attempt}"
            row = Row("attempt", id, depth, label, start, end, attempt.status, result=attempt)
            row.is_last = index == last
            self._add_output(row, attempt)
            yield row
            yield from self._call_rows(row)
            since = end
            wait_label = _WAITS.get(attempt.status, wait_label)
            if attempt.waiting_for is not None:
                wait_label = f"{wait_label}: {attempt.waiting_for.name}"
        if run.status not in FINAL:
            label = f"Attempt {run.attempt} is running" if run.status == "running" else wait_label
            yield Row("wait", f"{run.run_id}-now", depth, label, since, max(since, self._now))

    def _add_output(self, row: Row, attempt: Result) -> None:
        """Gives the row its logs, or folds it if the page has no room left."""
        logs = self._claim_logs(attempt, row.end)
        if attempt.run_id == self._asked_for:
            row.logs = logs
        elif self._output_left > 0:
            row.logs = logs
            self._output_left -= len(dumps([attempt.result, attempt.error, logs]))
        else:
            row.folded = True

    def _claim_logs(self, attempt: Result, end: float) -> list[Logs]:
        """Takes the attempt's record of logs, if it has one, so that no later attempt shows it."""
        unclaimed = self._logs[attempt.run_id, attempt.attempt]
        if not unclaimed:
            return []
        # An attempt that was suspended shares its number with the next one, so only the time
        # of the logs tells whose they are.
        if attempt.status in SUSPENDED:
            entries = unclaimed[0].entries
            if entries and entries[0].time.timestamp() > end + _CLOCK_SLACK:
                return []
        return [unclaimed.pop(0)]

    def _call_rows(self, attempt: Row) -> list[Row]:
        rows: list[Row] = []
        entries = [entry for logs in attempt.logs for entry in logs.entries]
        for index, entry in enumerate(entries):
            if not self._calls_left:
                break
            row = _call_row(attempt, index, entry)
            if row is None:
                continue
            self._calls_left -= 1
            # A step is logged after the calls that were made inside it, but is drawn above them.
            position = len(rows)
            while row.kind == "step" and position > 0 and _is_inside(rows[position - 1], row):
                position -= 1
                rows[position].depth += 1
            rows.insert(position, row)
        return rows


def _is_inside(call: Row, step: Row) -> bool:
    middle = (call.start + call.end) / 2
    return step.end > step.start and middle > step.start


def _call_row(attempt: Row, index: int, entry: LogEntry) -> Row | None:
    """The row for a log entry that records a call, or None for any other entry.

    A handler can log the same fields itself, so nothing is assumed of their values.
    """
    kind = entry.fields.get("call")
    milliseconds = entry.fields.get("duration_ms")
    if kind not in CALLS or not isinstance(milliseconds, int | float):
        return None
    if not 0 <= milliseconds < _MAX_CALL_MILLISECONDS:
        return None
    end = min(max(entry.time.timestamp(), attempt.start), attempt.end)
    start = max(end - milliseconds / 1000, attempt.start)
    status = entry.fields.get("status")
    label = entry.message.removeprefix(f"{kind} ").removesuffix(f" → {status}")
    row = Row(str(kind), f"{attempt.id}-call-{index}", attempt.depth + 1, label, start, end)
    if kind == "http":
        succeeded = isinstance(status, int) and status < 400
        row.status = "" if succeeded else "failed"
        row.reply = str(status or "no reply")[:_MAX_REPLY_LENGTH]
        if status and attempt.result and attempt.result.started_at:
            started = stamp(attempt.result.started_at.timestamp())
            path = f"/runs/{attempt.result.run_id}/reply"
            row.reply_link = link(path, attempt=started, line=index)
    elif kind == "tcp" and not entry.fields.get("connected"):
        row.status = "failed"
    return row
