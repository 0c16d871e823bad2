"""A worker's hold on one partition. Writing a checkpoint is what takes it and renews it."""

import secrets
from collections.abc import Sequence

from runner.clock import Clock
from runner.errors import Outdated
from runner.model.runs import PendingRun
from runner.store.journal import Checkpoint, Journal

LEASE_SECONDS = 8.0
"""Other workers take a partition whose journal has stood still this long."""
_TRUSTED_SECONDS = LEASE_SECONDS - 2


class Lease:
    """`previous` is the journal's newest checkpoint, and `seq` its place."""

    def __init__(self, journal: Journal, clock: Clock, previous: Checkpoint, seq: int) -> None:
        self._journal = journal
        self._clock = clock
        self._last = previous
        self._seq = seq
        self._trusted_until = 0.0
        self._connection = journal.connection

    @property
    def held(self) -> bool:
        """False once it is in doubt, as after an outage or a freeze."""
        return self._clock.monotonic() < self._trusted_until and not self.has_reconnected

    @property
    def has_reconnected(self) -> bool:
        """If so, the store may have lost some of what this worker remembers."""
        return self._connection != self._journal.connection

    def trust_connection(self, connection: int) -> None:
        """Nothing was lost. The lease is held again from the next write."""
        self._connection = connection
        self.let_go()

    @property
    def last(self) -> Checkpoint:
        return self._last

    @property
    def seq(self) -> int:
        return self._seq

    async def claim(self, worker_id: str) -> None:
        """Raises Outdated if another worker has written since `previous`."""
        owner = secrets.token_hex(8)
        await self.write(self.renewal()._replace(owner=owner, worker_id=worker_id, number=0))

    def renewal(self) -> Checkpoint:
        """The next checkpoint, with nothing new in it."""
        return self._last._replace(number=self._last.number + 1, runs=(), done=())

    async def write(self, checkpoint: Checkpoint) -> None:
        """Raises Outdated if the lease is lost. Safe to repeat after any other error."""
        sent = self._clock.monotonic()
        try:
            self._seq = await self._journal.write(checkpoint, self._seq)
        except Outdated:
            self.let_go()
            raise
        self._trusted_until = sent + _TRUSTED_SECONDS
        self._last = checkpoint

    def let_go(self) -> None:
        self._trusted_until = 0

    async def hand_back(self, interrupted: Sequence[PendingRun] = ()) -> None:
        """Let another worker take the partition at once.

        The runs that were `interrupted` are written as they were before they started, so that they
        do not count as having crashed.
        """
        self.let_go()
        last, seq = await self._journal.last()  # a write that was cancelled may have landed
        if last.owner == self._last.owner:
            free = last._replace(owner="", number=last.number + 1, runs=interrupted, done=())
            await self._journal.write(free, seq)
