"""Connects to NATS, and gathers the parts of the store."""

import asyncio
import logging
import time
from typing import Any, TypeVar

from runner.clock import SYSTEM_CLOCK, Clock
from runner.errors import HookrunnerError, NotFound, SetupError, Unavailable
from runner.model.catalog import ALL, KeyMark
from runner.settings import Settings
from runner.store.blobs import Blobs
from runner.store.calls import Calls
from runner.store.catalog import Catalog
from runner.store.collections import LOCKS, Collection
from runner.store.delayed import DelayedEvents
from runner.store.diagnosis import ends_of_streams
from runner.store.events import Events
from runner.store.feeds import Feed
from runner.store.journal import Journal
from runner.store.keyring import Keyring
from runner.store.locks import Locks
from runner.store.nats import streams
from runner.store.nats.binary import faults_of
from runner.store.nats.consumers import Consumers
from runner.store.nats.dialling import dial
from runner.store.nats.wire import Wire
from runner.store.partitions import Partitions
from runner.store.pulses import Pulses
from runner.store.results import Results
from runner.store.room import Room
from runner.store.signals import Signals
from runner.store.stream_table import StreamTable
from runner.store.table import Table

log = logging.getLogger(__name__)

R = TypeVar("R")

_DECLARE_SECONDS = 40


class Store:
    """All that the rest of the service may ask of NATS. Only the store's own code uses `wire`."""

    def __init__(
        self,
        wire: Wire,
        consumers: Consumers,
        layout: streams.Layout,
        settings: Settings,
        clock: Clock,
    ) -> None:
        self.wire = wire
        self.layout = layout
        self.clock = clock
        keys = settings.secret_keys
        self.keyring = Keyring(keys.get_secret_value() if keys else None, settings.data / "keys")
        self.catalog = Catalog(wire)
        self.calls = Calls(wire)
        self.room = Room(wire, self.calls, settings, clock)
        self.events = Events(wire, consumers, layout, clock)
        delayed_bytes = streams.share_of(settings, streams.LATER)
        self.delayed = DelayedEvents(
            wire, consumers, self.events, self.catalog, self.room, clock, delayed_bytes
        )
        self.results = Results(wire, self.room)
        self.pulses = Pulses(wire, clock)
        self.partitions = Partitions(self.calls, layout)
        self._tables: dict[str, Table[Any]] = {}
        self.locks = Locks(self.table(LOCKS), clock)

    @property
    def connection(self) -> int:
        """Changes whenever a stream may have lost writes."""
        return self.wire.reconnects

    def table(self, collection: Collection[R]) -> Table[R]:
        """Always the same object, so that this process's writers share its locks."""
        if collection.name not in self._tables:
            self._tables[collection.name] = StreamTable(self.wire, collection)
        return self._tables[collection.name]

    def feed(self, collection: Collection[Any]) -> Feed:
        return Feed(self.wire, collection)

    def blobs(self, collection: Collection[Any]) -> Blobs:
        return Blobs(self.wire, collection)

    def journal(self, partition: int) -> Journal:
        return Journal(self.wire, partition)

    def signals(self, topic: str) -> Signals:
        return Signals(self.wire, topic)

    async def check_key(self) -> None:
        """Notice at the start that this process lacks the key that the others use."""
        mark = self.catalog.keys.get(ALL, "current")
        if mark is None:
            ours = KeyMark(key_id=self.keyring.current)
            mark = await self.catalog.keys.update(ALL, "current", lambda old: old or ours)
        if not self.keyring.has(mark.key_id):
            raise SetupError(
                f"This store's secrets are encrypted with the key {mark.key_id}, which this "
                "process lacks. Give every process the same HOOKRUNNER_SECRET_KEYS; the first "
                "one to start wrote its key to the file `keys` in its data folder."
            )

    async def log_ends(self) -> None:
        """Nothing refers to the last writes of most streams, so their loss cannot be told."""
        log.warning(
            "NATS was not stopped cleanly. If the power failed, writes after these are lost: %s.",
            await ends_of_streams(self.wire),
        )

    async def close(self) -> None:
        await self.calls.close()
        await self.wire.close()


async def connect(settings: Settings, url: str, clock: Clock = SYSTEM_CLOCK) -> Store:
    broker, wire = await dial(settings, url)
    try:
        layout = await _declare(wire, settings)
        if faults := faults_of(wire.server_version):
            log.warning("%s", faults)
        store = Store(wire, Consumers(broker, wire, clock), layout, settings, clock)
        await store.catalog.follow()
        await store.check_key()
    except BaseException:
        await wire.close()
        raise
    return store


async def _declare(wire: Wire, settings: Settings) -> streams.Layout:
    """Try for a while: a cluster may be choosing its leaders, or another process declaring."""
    deadline = time.monotonic() + _DECLARE_SECONDS
    while True:
        try:
            return await streams.declare(wire, settings)
        except (Unavailable, NotFound) as error:
            if "insufficient" in str(error) and "storage" in str(error):
                raise SetupError(
                    "JetStream has less room than `store_size`. Lower that setting, or raise the "
                    "server's max_file_store."
                ) from None
            if time.monotonic() > deadline:
                raise HookrunnerError(f"The streams could not be made. {error}") from None
            await asyncio.sleep(0.3)
