"""Commands that list what has happened: `events`, `runs` and `logs`."""

from runner.cli.options import Json, Limit, OnlyApp, OnlyTenant, When, fetch_pages, moment
from runner.cli.output import (
    brief,
    entry_pieces,
    outcome_of,
    say,
    show_dropped,
    show_json,
    show_table,
)
from runner.client import Client
from runner.errors import Unavailable
from runner.model.runs import Logs, Result
from runner.model.times import stamp


def events(*, tenant: OnlyTenant = None, limit: Limit = 20, as_json: Json = False) -> None:
    """List events, newest first."""
    with Client() as client:
        show_table(
            fetch_pages(client.events, limit, tenant=tenant),
            as_json,
            "No events. Send one with `hookrunner send TYPE FILE --tenant T`.",
            {
                "STORED": lambda event: event.stored_at,
                "TENANT": lambda event: event.tenant,
                "TYPE": lambda event: event.type,
                "SOURCE": lambda event: event.source,
                "STATUS": lambda event: event.status,
                "CORRELATION ID": lambda event: event.correlation_id,
            },
        )


def _outcome_or_replay(run: Result) -> object:
    return f"replayed as {run.replayed_as[-1]}" if run.replayed_as else outcome_of(run)


def runs(
    *,
    tenant: OnlyTenant = None,
    app: OnlyApp = None,
    status: str | None = None,
    cause: str | None = None,
    since: When = None,
    until: When = None,
    limit: Limit = 20,
    as_json: Json = False,
) -> None:
    """List runs, newest first.

    Parameters
    ----------
    status
        queued, running, retrying, awaiting_approval, waiting, completed, failed or terminated.
    cause
        As the overview gives it.
    """
    with Client() as client:
        show_table(
            fetch_pages(
                client.runs,
                limit,
                tenant=tenant,
                app=app,
                status=status,
                cause=cause,
                since=moment(since),
                until=moment(until),
            ),
            as_json,
            "No runs match.",
            {
                "RUN": lambda run: run.run_id,
                "STARTED": lambda run: run.started_at,
                "TENANT": lambda run: run.tenant,
                "APP": lambda run: run.app,
                "EVENT": lambda run: brief(run.event_type, max_length=40),
                "STATUS": lambda run: run.status,
                "OUTCOME": lambda run: brief(_outcome_or_replay(run), max_length=60),
            },
        )


def _show_logs(logs: Logs, as_json: bool) -> None:
    if as_json:
        show_json(logs, indent=None)
        return
    for entry in logs.entries:
        origin = f"{stamp(entry.time.timestamp())} {logs.tenant}/{logs.app} {logs.correlation_id} "
        say((origin, "dim"), *entry_pieces(entry))
    show_dropped(logs.dropped)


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
        page = fetch_pages(client.logs, limit, tenant=tenant, app=app, run_id=run_id)
        if as_json and not follow:
            show_json(page)
            return
        if not page.items and not follow:
            say("No logs. A handler logs with print() or logging.")
            return
        for listed in reversed(page.items):
            _show_logs(listed, as_json)
        if not follow:
            return
        for record in live:
            if not isinstance(record, Logs):
                continue
            is_wanted = run_id is None or record.run_id == run_id
            if is_wanted and record not in page.items:
                _show_logs(record, as_json)
    raise Unavailable("The server ended the stream.")
