"""An in-memory copy of the catalog, which follows the stream."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from runner.errors import Unavailable
from runner.model.base import Stored
from runner.model.catalog import ALL, App, Installation, Suspension, Version
from runner.model.notices import NONE
from runner.model.places import Place
from runner.model.releases import Releases
from runner.model.runs import Lane
from runner.store import collections
from runner.store.collections import Collection
from runner.store.nats.replies import Message
from runner.store.nats.streams import CATALOG, subject_prefix
from runner.store.nats.wire import Wire
from runner.store.signals import Signals
from runner.store.stream_table import StreamTable
from runner.store.table import until_it_wins
from runner.tasks import ignore_failure

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Stored)
Watcher = Callable[[str, str], None]
"""Is told the group and the name of a record that has changed."""

TOMBSTONE_SECONDS = 7 * 86400
"""A deleted record leaves an empty one for this long, from which every copy learns of it."""
_EVERYTHING = subject_prefix(CATALOG) + ">"


class Shelf(Generic[R]):
    """The records of one kind, by group (a tenant, an app, or ALL) and name.

    With `may_skip`, a record that this release cannot read counts as absent. That suits only
    records whose absence refuses something. For the others it could end or erase work.
    """

    def __init__(
        self, table: StreamTable[R], announce: Callable[[], Awaitable[None]], may_skip: bool
    ) -> None:
        self._table = table
        self._announce = announce
        self._may_skip = may_skip
        self._groups: dict[str, dict[str, R]] = defaultdict(dict)
        self._skipped: set[tuple[str, str]] = set()
        self._watchers: list[Watcher] = []

    def get(self, group: str, name: object) -> R | None:
        records = self._groups.get(group)
        return None if records is None else records.get(str(name))

    def within(self, group: str) -> dict[str, R]:
        return self._groups.get(group, {})

    def all(self) -> list[R]:
        return [record for group in self._groups.values() for record in group.values()]

    def is_skipped(self, group: str, name: str) -> bool:
        return (group, name) in self._skipped

    def watch(self, watcher: Watcher) -> None:
        self._watchers.append(watcher)

    def unwatch(self, watcher: Watcher) -> None:
        self._watchers.remove(watcher)

    def apply(self, group: str, name: str, data: bytes) -> None:
        """Take in one message of the stream."""
        self._skipped.discard((group, name))
        record = self._load(group, name, data) if data else None
        if record is not None:
            self._groups[group][name] = record
        else:
            self._groups[group].pop(name, None)
            if not self._groups[group]:
                del self._groups[group]
        for watcher in self._watchers:
            watcher(group, name)

    def _load(self, group: str, name: str, data: bytes) -> R | None:
        try:
            return self._table.collection.load(data)
        except Unavailable as error:
            log.error("%s It is %s/%s.", error, group, name[:16])
            if not self._may_skip:
                raise
        self._skipped.add((group, name))
        return None

    async def update(self, group: str, name: object, change: Callable[[R | None], R]) -> R:
        record = await self._table.update(f"{group}.{name}", change)
        await self._announce()
        return record

    async def put(self, group: str, name: object, record: R) -> R:
        return await self.update(group, name, lambda _: record)

    async def delete(self, group: str, name: object, only_if: Callable[[R], bool] = bool) -> None:
        async def write() -> None:
            entry = await self._table.read(f"{group}.{name}")
            if entry.record is not None and only_if(entry.record):
                await self._table.replace(entry, None, TOMBSTONE_SECONDS)

        await until_it_wins(write)
        await self._announce()


class Catalog:
    """Apps, versions, installations, sources, tokens and rules. Reads never leave the process."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._signals = Signals(wire, "catalog")
        self._signals_heard = 0
        self._last = Place()
        self._places: dict[str, Place] = {}
        """Of each record in the copy, by its subject."""
        self._news_at_last_sync: tuple[int, int] | None = None
        self._shelves: dict[str, Shelf[Any]] = {}
        self._syncing: asyncio.Task[None] | None = None
        self._next_sync: asyncio.Task[None] | None = None
        self.apps = self._shelf(collections.APPS)
        self.versions = self._shelf(collections.VERSIONS)
        self.installations = self._shelf(collections.INSTALLATIONS)
        self.grants = self._shelf(collections.GRANTS)
        self.secrets = self._shelf(collections.APP_SECRETS)
        self.standings = self._shelf(collections.STANDINGS)
        self.suspensions = self._shelf(collections.SUSPENSIONS)
        self.sources = self._shelf(collections.SOURCES, may_skip=True)
        self.tokens = self._shelf(collections.TOKENS, may_skip=True)
        self.tenants = self._shelf(collections.TENANT_OPTIONS)
        self.attachments = self._shelf(collections.ATTACHMENTS)
        self.rules = self._shelf(collections.RULES)
        self.keys = self._shelf(collections.KEY_MARKS)
        self.releases = Releases(self.versions.get)
        self.apps.watch(self.releases.forget)
        self.versions.watch(self.releases.forget)

    def _shelf(self, collection: Collection[R], may_skip: bool = False) -> Shelf[R]:
        shelf = Shelf(StreamTable(self._wire, collection), self.announce, may_skip)
        self._shelves[collection.prefix] = shelf
        return shelf

    def app(self, name: str) -> App | None:
        app = self.apps.get(ALL, name)
        return None if app is None or app.deleted else app

    def version_for(self, installation: Installation) -> Version | None:
        app = self.apps.get(ALL, installation.app)
        if app is None or app.deleted:
            return None
        return self.versions.get(app.name, self.releases.running(app, installation))

    def suspension_of(self, tenant: str | None, app: str) -> tuple[Suspension, bool] | None:
        """The one in force, and whether it is of the whole app."""
        for group in (NONE, tenant or NONE):
            suspension = self.suspensions.get(group, app)
            if suspension is not None and suspension.lifted_at is None:
                return suspension, group == NONE
        return None

    def is_stopped(self, installation: Installation) -> bool:
        """Paused or suspended."""
        suspension = self.suspension_of(installation.tenant, installation.app)
        return installation.paused or suspension is not None

    def running_since(self, installation: Installation) -> float:
        """When its last pause or suspension ended."""
        found = (
            self.suspensions.get(group, installation.app) for group in (NONE, installation.tenant)
        )
        return max([installation.resumed_at or 0, *(each.lifted_at or 0 for each in found if each)])

    def installed(self, lane: Lane) -> tuple[Installation, Version] | None:
        """None once that very installation is removed, even if the app is installed again."""
        installation = self.installations.get(lane.tenant, lane.app)
        if installation is None or installation.id != lane.installation:
            return None
        version = self.version_for(installation)
        return None if version is None else (installation, version)

    async def sync(self) -> None:
        """Take in every write that ended before this call. Callers share trips."""
        await asyncio.shield(self._sync_soon())

    async def sync_for_delivery(self) -> None:
        """As `sync`, for a caller that holds an event which came over our own connection.

        A lone server sends a writer's signal ahead of any later event, so with no signal and no
        break in the connection there is nothing to ask. A cluster promises no such order.
        """
        if self._wire.clustered or self._news_at_last_sync != self._news():
            await self.sync()

    def _news(self) -> tuple[int, int]:
        """Changes whenever the stream may have: at a signal, or at a break in the connection."""
        return self._signals_heard, self._wire.reconnects

    async def follow(self) -> None:
        async def on_signal(_: str) -> None:
            self._signals_heard += 1
            self._sync_soon()

        await self._signals.listen(on_signal)
        await self.sync()

    def _sync_soon(self) -> "asyncio.Task[None]":
        """A sync that is under way may miss the caller's write, so callers share the next one."""
        if self._next_sync is None:
            self._next_sync = asyncio.create_task(self._sync_after(self._syncing))
            self._next_sync.add_done_callback(ignore_failure)
        return self._next_sync

    async def _sync_after(self, earlier: "asyncio.Task[None] | None") -> None:
        if earlier is not None and not earlier.done():
            await asyncio.wait([earlier])
        self._syncing = self._next_sync
        self._next_sync = None
        news = self._news()
        if self._news_at_last_sync is not None and news[1] != self._news_at_last_sync[1]:
            await self._check_for_losses()
        if await self._wire.first(CATALOG, _EVERYTHING, self._last.seq + 1):
            async for message in self._wire.scan(CATALOG, _EVERYTHING, self._last.seq + 1):
                self._apply(message)
                self._last = message.place
        self._news_at_last_sync = news

    async def _check_for_losses(self) -> None:
        """After a reconnect. Unless the last record that was read is still there, read them all."""
        message = await self._wire.read(CATALOG, self._last.seq) if self._last.seq else None
        if (message.place if message else Place()) == self._last:
            return
        await self._wire.probe(CATALOG)  # a server that is cut off only looks as if it had lost it
        known = dict(self._places)
        last = Place()
        async for message in self._wire.scan(CATALOG, _EVERYTHING):
            if known.pop(message.subject, None) != message.place:
                self._apply(message)
            last = message.place
        for subject in known:  # the scan also misses a record that is being written again
            if await self._wire.last(CATALOG, subject) is None:
                log.warning("%s has lost %s, as in a power loss.", CATALOG, subject[:120])
                self._apply(Message(subject, 0, 0, {}, b""))
        self._last = last

    def _apply(self, message: Message) -> None:
        kind, group, name = message.subject.rsplit(".", 2)
        if shelf := self._shelves.get(f"{kind}."):  # a later release may keep more kinds
            shelf.apply(group, name, message.data)
        if message.data:
            self._places[message.subject] = message.place
        else:
            self._places.pop(message.subject, None)

    async def announce(self) -> None:
        """After a write: have every process sync, and wait for this one."""
        await self._signals.tell()
        await self.sync()
