"""Erases a tenant or an installation from every collection, as each has declared."""

from collections.abc import AsyncIterator
from typing import Any, assert_never

from runner.model.base import FORMAT
from runner.model.runs import Lane
from runner.store import collections
from runner.store.catalog import TOMBSTONE_SECONDS
from runner.store.collections import COLLECTIONS, REMOVALS, Collection, Erasure, Removal
from runner.store.connection import Store
from runner.store.nats.streams import CATALOG
from runner.store.trims import note_trim

LATE_WRITE_SECONDS = 120
"""How long after an uninstall its erasure is done for the last time."""


async def erase_tenant(store: Store, tenant: str) -> None:
    """Safe to repeat."""
    owner = {"tenant": tenant}
    end_of_events = 0
    for collection in COLLECTIONS.values():
        if collection is collections.EVENTS:
            end_of_events = await store.events.last_seq() + 1
        await _erase(store, collection, collection.with_tenant, owner)
    await note_trim(store, tenant, end_of_events, erased=True)


async def uninstall(store: Store, lane: Lane) -> None:
    """Remove an installation, and all that goes with it.

    The removal is noted first. So `finish_removals` completes the work if this process dies
    half-way, and erases whatever a worker wrote before it heard of the removal.
    """
    await note_removal(store, lane, store.clock.now())
    await store.catalog.installations.delete(
        lane.tenant, lane.app, only_if=lambda current: current.id == lane.installation
    )
    await erase_if_removed(store, lane)


async def note_removal(store: Store, lane: Lane, time: float) -> None:
    """Have all that goes with an installation erased a little after `time`, unless it exists."""
    removal = Removal(
        format=FORMAT, tenant=lane.tenant, app=lane.app, installation=lane.installation, time=time
    )
    await store.table(REMOVALS).put(f"{lane.tenant}.{lane.installation}", removal)


async def is_noted(store: Store, lane: Lane) -> bool:
    """Erasing a tenant removes its notes too."""
    return await store.table(REMOVALS).get(f"{lane.tenant}.{lane.installation}") is not None


async def erase_if_removed(store: Store, lane: Lane) -> None:
    """Safe to repeat, also once the app has been installed again."""
    await store.catalog.sync()
    current = store.catalog.installations.get(lane.tenant, lane.app)
    if current is not None and current.id == lane.installation:
        return
    for collection in COLLECTIONS.values():
        await _erase(store, collection, collection.with_installation, lane._asdict())


async def finish_removals(store: Store) -> None:
    table = store.table(REMOVALS)
    for removal in await table.all():
        if store.clock.now() - removal["time"] > LATE_WRITE_SECONDS:
            lane = Lane(removal["tenant"], removal["app"], removal["installation"])
            await erase_if_removed(store, lane)
            await table.remove(f"{lane.tenant}.{lane.installation}")


async def _erase(
    store: Store, collection: Collection[Any], erasure: Erasure, owner: dict[str, str]
) -> None:
    match erasure:
        case collections.Kept():
            pass
        case collections.Keys(patterns):
            for pattern in patterns:
                await _remove(store, collection, pattern.format_map(owner))
        case collections.NamingTenant():
            async for key, _ in _tenants_records(store, collection, owner["tenant"]):
                await _remove(store, collection, key)
        case collections.Along(name, pattern):
            async for key, fields in _tenants_records(store, COLLECTIONS[name], owner["tenant"]):
                values = fields | {"name": key.rpartition(".")[2]}
                await _remove(store, collection, pattern.format_map(values))
        case collections.ByWorker():
            await store.partitions.erase(owner["tenant"])
        case collections.Orphaned():
            await store.delayed.remove_orphans(owner["tenant"])
        case _:
            assert_never(erasure)


async def _tenants_records(
    store: Store, collection: Collection[Any], tenant: str
) -> AsyncIterator[tuple[str, dict[str, Any]]]:
    """The key and the fields of each record that goes with the tenant."""
    erasure = collection.with_tenant
    table = store.table(collection)
    if isinstance(erasure, collections.Keys):
        for pattern in erasure.patterns:
            async for entry in table.entries(pattern.format(tenant=tenant)):
                yield entry.key, entry.fields if isinstance(entry.fields, dict) else {}
    else:
        async for entry in table.entries():
            if entry.fields.get("tenant") == tenant:
                yield entry.key, entry.fields


async def _remove(store: Store, collection: Collection[Any], pattern: str) -> None:
    table = store.table(collection)
    if collection.stream != CATALOG:
        await table.remove(pattern)
        return
    async for entry in table.entries(pattern):
        await table.put(entry.key, None, TOMBSTONE_SECONDS)
    await store.catalog.announce()
