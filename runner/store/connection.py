"""Connects to NATS, and gathers the parts of the store."""

import asyncio
import logging
import ssl
import time
from typing import Any

import nats.errors
from faststream.nats import NatsBroker
from faststream.security import BaseSecurity

from runner.errors import HookrunnerError, NotFound, SetupError, Unavailable
from runner.model.catalog import ALL, KeyMark
from runner.settings import Settings
from runner.store.blobs import Blobs
from runner.store.calls import Calls
from runner.store.catalog import Catalog
from runner.store.events import Events
from runner.store.feeds import Feed
from runner.store.keyring import Keyring
from runner.store.nats import streams
from runner.store.nats.wire import INBOX, Wire
from runner.store.results import Results
from runner.store.stream_table import StreamTable

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_DECLARE_SECONDS = 40


class Store:
    def __init__(
        self, broker: NatsBroker, wire: Wire, layout: streams.Layout, settings: Settings
    ) -> None:
        self.broker, self.wire, self.layout = broker, wire, layout
        keys = settings.secret_keys
        self.keyring = Keyring(keys.get_secret_value() if keys else None, settings.data / "keys")
        self.catalog = Catalog(wire)
        self.events = Events(wire, streams.share_of(settings, streams.LATER))
        self.results = Results(wire)
        self.calls = Calls(wire)
        self.files = Blobs(wire, streams.FILES)
        self.state = StreamTable(wire, streams.STATE)
        self.steps = StreamTable(wire, streams.STEPS)
        self.records = StreamTable(wire, streams.RECORDS)
        self.trims = StreamTable(wire, streams.TRIMS)
        self.audit = Feed(wire, streams.AUDIT, f"{streams.prefix(streams.AUDIT)}.")
        self.feeds = Feed(wire, streams.FEEDS, f"{streams.prefix(streams.FEEDS)}.")
        self.logs = Feed(wire, streams.LOGS, "")

    async def call_partition(
        self, tenant: str, request: dict[str, Any], timeout: float = 15
    ) -> Any:
        """Ask the worker that holds this tenant's partition."""
        name = f"partition.{self.layout.partition_of(tenant)}"
        return await self.calls.call(name, {"tenant": tenant, **request}, timeout)

    async def _check_key(self) -> None:
        ours = KeyMark(key_id=self.keyring.current)
        mark = self.catalog.keys.get(ALL, "current") or await self.catalog.keys.update(
            ALL, "current", lambda old: old or ours
        )
        if not self.keyring.has(mark.key_id):
            raise SetupError(
                f"This store's secrets are encrypted with the key {mark.key_id}, which this "
                "process lacks. Give every process the same HOOKRUNNER_SECRET_KEYS; the first "
                "one to start wrote its key to the file `keys` in its data folder."
            )

    async def close(self) -> None:
        await self.calls.close()
        await _disconnect(self.wire)


async def _disconnect(wire: Wire) -> None:
    try:
        await asyncio.wait_for(wire.client.close(), 3)
    except (TimeoutError, OSError, nats.errors.Error):
        log.warning("The connection to NATS did not close cleanly.")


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


async def connect(settings: Settings, url: str) -> Store:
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
        store = Store(broker, wire, await _declare(wire, settings), settings)
        await store.catalog.follow()
        await store._check_key()
    except BaseException:
        await _disconnect(wire)
        raise
    return store


async def _declare(wire: Wire, settings: Settings) -> streams.Layout:
    """A cluster may still be choosing its leaders, and another process may be declaring too."""
    deadline = time.monotonic() + _DECLARE_SECONDS
    if not wire.client._server_info.get("jetstream"):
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
