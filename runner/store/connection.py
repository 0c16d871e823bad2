"""Connects to NATS, and gathers the parts of the store."""

import asyncio
import logging
import ssl
import time
from typing import Any, TypeVar

import nats.errors
from faststream.nats import NatsBroker
from faststream.security import BaseSecurity

from runner.clock import SYSTEM_CLOCK, Clock
from runner.errors import HookrunnerError, NotFound, SetupError, Unavailable
from runner.model.catalog import ALL, KeyMark
from runner.settings import Settings
from runner.store.blobs import Blobs
from runner.store.calls import Calls
from runner.store.catalog import Catalog
from runner.store.collections import Collection
from runner.store.delayed import DelayedEvents
from runner.store.events import Events
from runner.store.feeds import Feed
from runner.store.journal import Journal
from runner.store.keyring import Keyring
from runner.store.nats import streams
from runner.store.nats.consumers import Consumers
from runner.store.nats.wire import INBOX, Wire
from runner.store.notices import Notices
from runner.store.partitions import Partitions
from runner.store.results import Results
from runner.store.stream_table import StreamTable
from runner.store.table import Table

log = logging.getLogger(__name__)

R = TypeVar("R")

_CONNECT_SECONDS = 10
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
        self.events = Events(wire, consumers)
        delayed_bytes = streams.share_of(settings, streams.LATER)
        self.delayed = DelayedEvents(
            wire, consumers, self.events, self.catalog, clock, delayed_bytes
        )
        self.results = Results(wire)
        self.calls = Calls(wire)
        self.partitions = Partitions(self.calls, layout)
        self._tables: dict[str, Table[Any]] = {}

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

    def notices(self, topic: str) -> Notices:
        return Notices(self.wire, topic)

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

    async def close(self) -> None:
        await self.calls.close()
        await self.wire.close()


def _security(settings: Settings) -> BaseSecurity | None:
    if not (settings.nats_ca or settings.nats_cert):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.nats_ca)
        if settings.nats_cert:
            context.load_cert_chain(settings.nats_cert, settings.nats_key)
    except OSError as error:
        raise SetupError(f"nats_ca, nats_cert or nats_key cannot be used: {error}") from None
    return BaseSecurity(ssl_context=context)


async def connect(settings: Settings, url: str, clock: Clock = SYSTEM_CLOCK) -> Store:
    problems: list[Exception] = []

    async def note_problem(error: Exception) -> None:
        if not problems or type(problems[-1]) is not type(error):
            log.warning("NATS: %s", error or type(error).__name__)
        problems[:] = [error]

    async def reconnected() -> None:
        problems.clear()
        log.info("Connected to NATS again.")

    broker = NatsBroker(
        [each.strip() for each in url.split(",")],
        name="hookrunner",
        security=_security(settings),
        user_credentials=str(settings.nats_credentials) if settings.nats_credentials else None,
        inbox_prefix=INBOX,
        max_reconnect_attempts=-1,
        reconnect_time_wait=0.25,  # type: ignore[arg-type]
        ping_interval=5,
        error_cb=note_problem,
        reconnected_cb=reconnected,
        apply_types=False,
        logger=None,
        graceful_timeout=5,
    )
    try:
        wire = Wire(await asyncio.wait_for(broker.connect(), _CONNECT_SECONDS))
    except (TimeoutError, OSError, ValueError, nats.errors.Error) as error:
        cause = problems[-1] if problems else error
        raise Unavailable(
            f"NATS cannot be reached: {cause or 'no answer'}. Check `nats_url` and its credentials."
        ) from None
    try:
        await wire.open()
        layout = await _declare(wire, settings)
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
    if not wire.has_jetstream:
        raise SetupError("This NATS server has no JetStream. Start it with -js.")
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
