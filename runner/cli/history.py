"""Commands that list what has happened: `events`, `runs` and `logs`."""

from runner.cli.options import Json, Limit, OnlyApp, OnlyTenant, When, gather, moment
from runner.cli.output import brief, entry_pieces, say, show_entries, show_json, show_table
from runner.client import Client
from runner.errors import Unavailable
from runner.model.runs import Logs
from runner.model.times import stamp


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
