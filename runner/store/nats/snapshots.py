"""JetStream's own snapshots of a stream, which keep each message's number and time."""

import asyncio
import secrets
from contextlib import suppress
from typing import IO, Any

from nats.aio.msg import Msg

from runner.errors import Unavailable
from runner.store.nats.replies import NoListener, checked
from runner.store.nats.wire import INBOX, Wire

_CHUNK = 128 << 10
_STALL_SECONDS = 60
_FINISH_SECONDS = 3600
_PAUSES_FOR_A_LISTENER = (0.05, 0.2, 0.5, 1, 2, 5)


async def take(wire: Wire, stream: str, file: IO[bytes]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Write a snapshot, and give the stream's configuration and its state at the start."""
    subject = f"{INBOX}.snapshots.{secrets.token_hex(8)}"
    arrived = asyncio.Queue[Msg]()
    connection = wire.reconnects
    subscription = await wire.subscribe(subject, arrived.put)
    request = {"deliver_subject": subject, "no_consumers": True, "chunk_size": _CHUNK}
    answer = await wire.api(f"STREAM.SNAPSHOT.{stream}", request, _STALL_SECONDS)
    count = 0
    while (chunk := await _next(arrived, stream)).data:
        count += 1
        # A chunk's reply subject ends in its number.
        if chunk.reply and chunk.reply.rpartition(".")[2] != str(count):
            raise Unavailable(f"Part of {stream} went missing on its way from NATS. Try again.")
        file.write(chunk.data)
        if chunk.reply:
            await wire.tell(chunk.reply)
    end = chunk.headers or {}
    if end.get("Status", "204") != "204" or connection != wire.reconnects:
        cause = end.get("Description") or "the connection broke"
        raise Unavailable(f"NATS did not send all of {stream} ({cause}). Try again.")
    await subscription.unsubscribe()
    return answer["config"], answer["state"]


async def _next(arrived: "asyncio.Queue[Msg]", stream: str) -> Msg:
    try:
        return await asyncio.wait_for(arrived.get(), _STALL_SECONDS)
    except TimeoutError:
        raise Unavailable(f"NATS stopped sending {stream}. Try again.") from None


async def restore(
    wire: Wire, config: dict[str, Any], state: dict[str, Any], file: IO[bytes]
) -> None:
    request = {"config": config, "state": state}
    answer = await wire.api(f"STREAM.RESTORE.{config['name']}", request, _STALL_SECONDS)
    subject = answer["deliver_subject"]
    while chunk := file.read(_CHUNK):
        reply = await _send(wire, subject, chunk)
        if reply.data:
            words = reply.data.decode(errors="replace")[:300]
            raise Unavailable(f"NATS refused part of {config['name']}: {words}")
    checked(await wire.ask(subject, timeout=_FINISH_SECONDS))


async def _send(wire: Wire, subject: str, chunk: bytes) -> Msg:
    """In a cluster, our server may hear of the subject before it hears who listens there."""
    for pause in _PAUSES_FOR_A_LISTENER:
        with suppress(NoListener):
            return await wire.ask(subject, chunk, timeout=_STALL_SECONDS)
        await asyncio.sleep(pause)
    return await wire.ask(subject, chunk, timeout=_STALL_SECONDS)
