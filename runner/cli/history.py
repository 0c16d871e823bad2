"""Commands that look at what has happened."""

from datetime import datetime

from runner.cli.options import Json, Limit, OnlyApp, OnlyTenant, When, gather, moment
from runner.cli.output import (
    brief,
    entry_pieces,
    say,
    show_ending,
    show_entries,
    show_json,
    show_table,
    styled,
)
from runner.client import Client
from runner.errors import Unavailable
from runner.model.runs import Logs, Result
from runner.model.times import stamp
from runner.model.views import Trace

_INDENT = " " * 14


def events(*, tenant: OnlyTenant = None, limit: Limit = 20, as_json: Json = False) -> None:
    """List events, newest first."""
    with Client() as client:
        show_table(
            gather(client.events, limit, tenant=tenant),
            as_json,
            "No events. Send one with `hookrunner send TYPE FILE --tenant T`.",
            {
                "STORED": lambda x: x.stored_at,
                "TENANT": lambda x: x.tenant,
                "TYPE": lambda x: x.type,
                "SOURCE": lambda x: x.source,
                "STATUS": lambda x: x.status,
                "CORRELATION ID": lambda x: x.correlation_id,
            },
        )


def runs(
    *,
    tenant: OnlyTenant = None,
    app: OnlyApp = None,
    status: str | None = None,
    since: When = None,
    until: When = None,
    limit: Limit = 20,
    as_json: Json = False,
) -> None:
    """List runs, newest first.

    Parameters
    ----------
    status
        queued, running, retrying, awaiting_approval, completed, failed or terminated.
    """
    with Client() as client:
        show_table(
            gather(
                client.runs,
                limit,
                tenant=tenant,
                app=app,
                status=status,
                since=moment(since),
                until=moment(until),
            ),
            as_json,
            "No runs match.",
            {
                "RUN": lambda x: x.run_id,
                "STARTED": lambda x: x.started_at,
                "TENANT": lambda x: x.tenant,
                "APP": lambda x: x.app,
                "EVENT": lambda x: brief(x.event_type, 40),
                "STATUS": lambda x: x.status,
                "OUTCOME": lambda x: brief(str(x.error) if x.error else x.result, 60),
            },
        )


def _show_logs(logs: Logs) -> None:
    for entry in logs.entries:
        origin = f"{stamp(entry.time.timestamp())} {logs.tenant}/{logs.app} {logs.correlation_id} "
        say((origin, "dim"), *entry_pieces(entry))
    show_entries([], logs.dropped)


def logs(
    run_id: str | None = None,
    /,
    *,
    tenant: OnlyTenant = None,
    app: OnlyApp = None,
    follow: bool = False,
    limit: Limit = 20,
    as_json: Json = False,
) -> None:
    """Show the logs of the last attempts, or of one run.

    Parameters
    ----------
    follow
        Go on showing them as they come. With --json, one record a line.
    """
    with Client() as client:
        # Listen first, so that nothing falls between the list and the stream.
        live = client.stream(tenant=tenant, app=app) if follow else ()
        page = gather(client.logs, limit, tenant=tenant, app=app, run_id=run_id)
        if as_json and not follow:
            return show_json(page)
        if not page.items and not follow:
            return say("No logs. A handler logs with print() or logging.")
        show = (lambda record: show_json(record, indent=None)) if as_json else _show_logs
        for record in reversed(page.items):
            show(record)
        if not follow:
            return None
        for item in live:
            if isinstance(item, Logs) and run_id in (None, item.run_id) and item not in page.items:
                show(item)
    raise Unavailable("The server ended the stream.")


def show_trace(found: Trace) -> None:
    start = found.events[0].stored_at
    logs = {
        (each.run_id, each.attempt): [
            x for x in found.logs if (x.run_id, x.attempt) == (each.run_id, each.attempt)
        ]
        for each in found.logs
    }

    def at(time: datetime | None) -> tuple[str, str]:
        return (
            f"+{max(0, (time - start).total_seconds()):.3f}s".rjust(10) if time else " " * 10
        ) + "  ", "dim"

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
            say(
                (
                    f"{_INDENT}  waits for {result.approval_id or brief(result.next_attempt_at)}",
                    "dim",
                )
            )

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
