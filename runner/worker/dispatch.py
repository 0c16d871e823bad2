"""Finds the runs that an event calls for, and keeps recent events at hand for them."""

from runner.model.events import Event
from runner.model.runs import PendingRun
from runner.store.connection import Store

_CACHE_BYTES = 16 << 20


async def runs_for(store: Store, event: Event) -> list[PendingRun]:
    """The catalog must have been synced since the event was stored."""
    catalog, runs = store.catalog, []
    for installation in list(catalog.installations.within(event.tenant).values()):
        version = catalog.version_for(installation)
        if version is None or event.seq <= installation.after:
            continue
        if event.replay is not None and event.replay["app"] != installation.app:
            continue
        if event.blob and version.manifest.looks_into_events:
            event = await store.events.fetch_body(event)
        subscription = version.manifest.subscription_for(event)
        if subscription is not None or event.replay is not None:  # a replay always gets an answer
            key = subscription and subscription.order_key(event)
            app = installation.app
            runs.append(PendingRun(event.run_id(app), event.tenant, app, installation.id, key))
    event.forget_parsed()
    return runs


class RecentEvents:
    """Spares a run that starts at once from reading its event again."""

    def __init__(self) -> None:
        self._events: dict[str, Event] = {}
        self._size = 0

    def keep(self, run_id: str, event: Event) -> None:
        if self._size < _CACHE_BYTES:
            self._events[run_id] = event
            self._size += len(event.body) + 1000

    def take(self, run_id: str) -> Event | None:
        event = self._events.pop(run_id, None)
        self._size -= 0 if event is None else len(event.body) + 1000
        return event

    def age(self) -> None:
        """Drop what has been here a while, such as the events of a paused installation."""
        if self._size > _CACHE_BYTES // 2:
            for run_id in list(self._events)[: len(self._events) // 2]:
                self.take(run_id)
