"""An in-memory copy of the catalog, which follows the stream."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from runner.model import catalog as records
from runner.model.base import Stored
from runner.model.catalog import ALL
from runner.model.text import loads
from runner.store.nats.streams import CATALOG, prefix
from runner.store.nats.wire import Message, Wire
from runner.store.stream_table import StreamTable

R = TypeVar("R", bound=Stored)

_CHANGED = "hookrunner.notices.catalog"
_TOMBSTONE_SECONDS = 7 * 86400


class Shelf(Generic[R]):
    """The records of one kind, by group (a tenant, an app, or ALL) and name."""

    def __init__(self, catalog: "Catalog", kind: str, model: type[R]) -> None:
        self._catalog, self._kind, self._model = catalog, kind, model
        self._groups: dict[str, dict[str, R]] = defaultdict(dict)
        self.watchers: list[Callable[[str, str], None]] = []

    def get(self, group: str, name: object) -> R | None:
        return self.within(group).get(str(name))

    def within(self, group: str) -> dict[str, R]:
        return self._groups.get(group, {})

    def all(self) -> list[R]:
        return [record for group in self._groups.values() for record in group.values()]

    def apply(self, group: str, name: str, data: bytes) -> None:
        if data:
            self._groups[group][name] = self._model.model_validate(loads(data))
        else:
            self._groups[group].pop(name, None)
            if not self._groups[group]:
                del self._groups[group]
        for watcher in self.watchers:
            watcher(group, name)

    async def update(self, group: str, name: object, change: Callable[[R | None], R]) -> R:
        record = await self._catalog.table.update(
            self._model, f"{self._kind}.{group}.{name}", change
        )
        await self._catalog.announce()
        return record

    async def put(self, group: str, name: object, record: R) -> R:
        return await self.update(group, name, lambda _: record)

    async def delete(self, group: str, name: object) -> None:
        await self._catalog.table.put(f"{self._kind}.{group}.{name}", None, ttl=_TOMBSTONE_SECONDS)
        await self._catalog.announce()


class Catalog:
    def __init__(self, wire: Wire) -> None:
        self.table = StreamTable(wire, CATALOG)
        self._wire = wire
        self._seq = self._notices = 0
        self._synced_at: tuple[int, int] | None = None
        self._shelves: dict[str, Shelf[Any]] = {}
        self._syncing: asyncio.Task[None] | None = None
        self._next_sync: asyncio.Task[None] | None = None
        self.apps = self._shelf("app", records.App)
        self.versions = self._shelf("version", records.Version)
        self.installations = self._shelf("installation", records.Installation)
        self.sources = self._shelf("source", records.Source)
        self.tokens = self._shelf("token", records.Token)
        self.tenants = self._shelf("tenant", records.TenantOptions)
        self.attachments = self._shelf("attachment", records.Attachment)
        self.rules = self._shelf("rules", records.StoredRules)
        self.keys = self._shelf("key", records.KeyMark)

    def _shelf(self, kind: str, model: type[R]) -> Shelf[R]:
        shelf = self._shelves[kind] = Shelf(self, kind, model)
        return shelf

    def app(self, name: str) -> records.App | None:
        app = self.apps.get(ALL, name)
        return None if app is None or app.deleted else app

    def version_for(self, installation: records.Installation) -> records.Version | None:
        app = self.app(installation.app)
        return app and self.versions.get(app.name, installation.pinned or app.live)

    async def sync(self) -> None:
        """Take in every write that ended before this call. Callers share trips."""
        await asyncio.shield(self._sync_soon())

    async def sync_for_delivery(self) -> None:
        """As `sync`, for a caller that holds an event which came over our own connection.

        A lone server sends a writer's notice ahead of any later event, so with no notice and no
        break in the connection there is nothing to ask. A cluster promises no such order.
        """
        if self._wire.clustered or self._synced_at != self._news():
            await self.sync()

    def _news(self) -> tuple[int, int]:
        return self._notices, self._wire.client.stats["reconnects"]

    async def follow(self) -> None:
        async def on_notice(_: object) -> None:
            self._notices += 1
            self._sync_soon()

        await self._wire.client.subscribe(_CHANGED, cb=on_notice)
        await self.sync()

    def _sync_soon(self) -> "asyncio.Task[None]":
        if self._next_sync is None:
            self._next_sync = asyncio.create_task(self._sync_after(self._syncing))
            self._next_sync.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._next_sync

    async def _sync_after(self, earlier: "asyncio.Task[None] | None") -> None:
        if earlier is not None and not earlier.done():
            await asyncio.wait([earlier])
        self._syncing, self._next_sync = self._next_sync, None
        everything, news = f"{prefix(CATALOG)}.>", self._news()
        if await self._wire.first(CATALOG, everything, self._seq + 1):
            async for message in self._wire.scan(CATALOG, everything, self._seq + 1):
                self._apply(message)
        self._synced_at = news

    def _apply(self, message: Message) -> None:
        kind, *key = message.subject.split(".")[2:]
        if kind in self._shelves:  # a later release may keep more
            self._shelves[kind].apply(key[0], key[1], message.data)
        self._seq = message.seq

    async def announce(self) -> None:
        await self._wire.tell(_CHANGED)
        await self.sync()
