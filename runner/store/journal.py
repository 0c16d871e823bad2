"""A partition's journal: its lease, how far it has read, and its unfinished runs.

Each checkpoint is one message, written only if the last one is still the writer's own. So a
checkpoint is atomic, and a worker that has lost the partition can never write another.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from runner.errors import Outdated, Unavailable
from runner.model.base import FORMAT
from runner.model.text import dumps, loads
from runner.store.nats.streams import JOURNAL, prefix
from runner.store.nats.wire import Message, Wire

EVERY_CHECKPOINT = f"{prefix(JOURNAL)}.*"


@dataclass(slots=True)
class Checkpoint:
    owner: str = ""
    """One holding of the lease; empty once it has been handed back."""
    seat: str = ""
    """The same across restarts of one worker, which may therefore take its own lease at once."""
    number: int = 0
    cursor: int = 0
    """Every event up to here has become runs."""
    results: int = 0
    """Every result up to here is reflected in the journal."""
    runs: list[Any] = field(default_factory=list)
    """Rows of runs that are new or changed."""
    done: list[str] = field(default_factory=list)
    format: int = FORMAT


def decode(message: Message) -> Checkpoint:
    fields = loads(message.data)
    return Checkpoint(**{name: fields[name] for name in Checkpoint.__slots__ if name in fields})


class Journal:
    def __init__(self, wire: Wire, partition: int) -> None:
        self._wire, self._subject = wire, f"{prefix(JOURNAL)}.{partition}"

    async def last(self) -> tuple[Checkpoint, int]:
        message = await self._wire.last(JOURNAL, self._subject)
        return (decode(message), message.seq) if message else (Checkpoint(), 0)

    async def write(self, checkpoint: Checkpoint, after: int) -> int:
        """Raises Outdated if another worker has written since. Safe to repeat."""
        headers = {"Nats-Expected-Last-Subject-Sequence": str(after)}
        try:
            return (await self._wire.append(self._subject, dumps(checkpoint), headers, 2))[0]
        except Outdated:
            last, seq = await self.last()
            if (last.owner, last.seat, last.number) == (
                checkpoint.owner,
                checkpoint.seat,
                checkpoint.number,
            ):
                return seq  # an earlier try landed, and its answer was lost
            if seq == after:
                raise Unavailable("An earlier write is still in flight.") from None
            raise

    async def read(self) -> AsyncIterator[tuple[Checkpoint, int]]:
        async for message in self._wire.scan(JOURNAL, self._subject):
            yield decode(message), message.seq

    async def forget_before(self, seq: int) -> None:
        await self._wire.purge(JOURNAL, self._subject, seq)
