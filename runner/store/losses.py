"""Finds out whether a stream has lost writes that something else refers to.

Streams reach the disk apart, so after a power loss any of them may be shorter than the others
know it to be. Whoever keeps a place in a stream asks here at its start, and after each reconnect.
"""

from collections.abc import Callable

from runner.model.places import Place, Receipt
from runner.store.nats.replies import Message
from runner.store.nats.wire import Wire


async def has_lost(wire: Wire, stream: str, witness: Place | Receipt, length: int = 0) -> bool:
    """Whether the stream is shorter than `length`, or no longer reaches the `witness`.

    A witness that was removed in the ordinary way is no loss: its number is not given out again.
    """

    def is_another(message: Message) -> bool:
        if isinstance(witness, Receipt):
            return message.headers.get("Nats-Msg-Id") != witness.id
        return witness.time not in (None, message.time)

    length = max(length, witness.seq)
    if not length or not await _looks_lost(wire, stream, length, witness.seq, is_another):
        return False
    await wire.probe(stream)  # a server that is cut off from its cluster only looks like that
    return await _looks_lost(wire, stream, length, witness.seq, is_another)


async def _looks_lost(
    wire: Wire, stream: str, length: int, seq: int, is_another: Callable[[Message], bool]
) -> bool:
    if await wire.last_seq(stream) < length:
        return True
    message = await wire.read(stream, seq) if seq else None
    return message is not None and is_another(message)
