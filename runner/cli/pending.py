"""Commands about what is still to come: `waits`, `delayed` and `schedule`."""

from cyclopts import App

from runner.cli.options import Json, Limit, OnlyApp, OnlyTenant, Tenant, fetch_pages
from runner.cli.output import report, show_table
from runner.client import Client
from runner.model.schedules import show_local_time
from runner.model.views import ScheduleView


def waits(
    *, tenant: OnlyTenant = None, app: OnlyApp = None, limit: Limit = 20, as_json: Json = False
) -> None:
    """List the runs that sleep, wait for an event or are debounced, newest first."""
    with Client() as client:
        show_table(
            fetch_pages(client.waits, limit, tenant=tenant, app=app),
            as_json,
            "No run is waiting.",
            {
                "RUN": lambda run: run.run_id,
                "TENANT": lambda run: run.tenant,
                "APP": lambda run: run.app,
                "WAITS FOR": lambda run: str(run.waiting_for or ""),
            },
        )


delayed = App(name="delayed", help="List delayed events, and cancel one.")


@delayed.command(name="list")
def list_delayed(
    *, tenant: OnlyTenant = None, app: OnlyApp = None, limit: Limit = 20, as_json: Json = False
) -> None:
    """List the events that handlers have emitted for later."""
    with Client() as client:
        show_table(
            fetch_pages(client.delayed_events, limit, tenant=tenant, app=app),
            as_json,
            "No event is delayed.",
            {
                "EVENT": lambda event: event.event_id,
                "DUE": lambda event: event.due_at,
                "TENANT": lambda event: event.tenant,
                "APP": lambda event: event.app,
                "TYPE": lambda event: event.type,
                "CORRELATION ID": lambda event: event.correlation_id,
            },
        )


@delayed.command
def cancel(event_id: str, /, *, tenant: Tenant, as_json: Json = False) -> None:
    """Call a delayed event off."""
    with Client() as client:
        client.cancel_delayed_event(tenant, event_id)
    report({"event_id": event_id, "cancelled": True}, as_json, f"Cancelled {event_id}.")


schedule = App(name="schedule", help="List schedules with their next times, and run one now.")


def _next_times(view: ScheduleView) -> str:
    times = (show_local_time(time.timestamp(), view.timezone) for time in view.next)
    return "paused" if view.paused else ", ".join(times)


@schedule.command(name="list")
def list_schedules(
    *, tenant: OnlyTenant = None, app: OnlyApp = None, limit: Limit = 100, as_json: Json = False
) -> None:
    """List schedules, with their next times in their own zones."""
    with Client() as client:
        show_table(
            fetch_pages(client.schedules, limit, tenant=tenant, app=app),
            as_json,
            "No installation has a schedule.",
            {
                "TENANT": lambda view: view.tenant,
                "APP": lambda view: view.app,
                "SCHEDULE": lambda view: view.name,
                "WHEN": lambda view: view.when,
                "ZONE": lambda view: view.timezone,
                "NEXT": _next_times,
            },
        )


@schedule.command(name="run")
def run_schedule(app: str, name: str, /, *, tenant: Tenant, as_json: Json = False) -> None:
    """Make an extra tick now. Its run waits for any unfinished one, or for a pause to end."""
    with Client() as client:
        started = client.run_schedule(tenant, app, name)
    report(started, as_json, f"Queued. Follow it with: hookrunner trace {started.correlation_id}")
