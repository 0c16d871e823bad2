"""Finds the runs that an event calls for."""

from runner.model.events import Event
from runner.model.runs import PendingRun
from runner.store.connection import Store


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
