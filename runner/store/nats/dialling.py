"""Opens a connection to NATS that comes back by itself."""

import asyncio
import logging
import random
import ssl

import nats.errors
from faststream.nats import NatsBroker
from faststream.security import BaseSecurity

from runner.errors import SetupError, Unavailable
from runner.settings import Settings
from runner.store.nats.adapter import survive_errors
from runner.store.nats.wire import INBOX, Wire

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10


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


async def dial(settings: Settings, url: str) -> tuple[NatsBroker, Wire]:
    """Close the wire, which is the broker's connection."""
    problems: list[Exception] = []
    wire: Wire | None = None

    async def note_problem(error: Exception) -> None:
        words = str(error).removeprefix("nats: ").strip("'") or type(error).__name__
        if not problems or type(problems[-1]) is not type(error):
            log.warning("NATS: %s", words)
        problems[:] = [error]
        if wire is not None:
            # Anyone may read this at /readyz, and the system's own errors name addresses.
            wire.problem = words if isinstance(error, nats.errors.Error) else ""

    async def reconnected() -> None:
        problems.clear()
        log.info("Connected to NATS again.")

    # Shuffled once, and then taken in turn, so that leaving a server leads to another.
    servers = [each.strip() for each in url.split(",")]
    random.shuffle(servers)
    broker = NatsBroker(
        servers,
        dont_randomize=True,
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
    survive_errors(wire.client, note_problem)
    try:
        if not wire.has_jetstream:
            raise SetupError("This NATS server has no JetStream. Start it with -js.")
        await wire.open()
    except BaseException:
        await wire.close()
        raise
    return broker, wire
