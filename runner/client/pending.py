"""The calls about what is still to come: waits, delayed events and schedules."""

from runner.client.calls import Call, call, delete, endpoint
from runner.model import views
from runner.model.base import Page
from runner.model.runs import Result


class PendingEndpoints:
    @endpoint
    def waits(
        self,
        *,
        tenant: str | None = None,
        app: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Call[Page[Result]]:
        """The runs that sleep, wait for an event or are debounced. Each has `waiting_for`."""
        listing = call(Page[Result], "GET", "/waits")
        return listing.where(tenant=tenant, app=app, limit=limit, cursor=cursor)

    @endpoint
    def delayed_events(
        self,
        *,
        tenant: str | None = None,
        app: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Call[Page[views.DelayedEvent]]:
        listing = call(Page[views.DelayedEvent], "GET", "/delayed")
        return listing.where(tenant=tenant, app=app, limit=limit, cursor=cursor)

    @endpoint
    def cancel_delayed_event(self, tenant: str, event_id: str) -> Call[None]:
        return delete("/tenants/{}/delayed/{}", tenant, event_id)

    @endpoint
    def schedules(
        self,
        *,
        tenant: str | None = None,
        app: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Call[Page[views.ScheduleView]]:
        listing = call(Page[views.ScheduleView], "GET", "/schedules")
        return listing.where(tenant=tenant, app=app, limit=limit, cursor=cursor)

    @endpoint
    def run_schedule(self, tenant: str, app: str, name: str) -> Call[views.StartedRun]:
        path = "/tenants/{}/installations/{}/schedules/{}/run"
        return call(views.StartedRun, "POST", path, tenant, app, name)
