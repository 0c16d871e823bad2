"""The progress of a replay of many runs, which goes on behind the console's page."""

from typing import Any, Literal

from runner.model.base import Record, Stored
from runner.model.times import Time


class Skipped(Record):
    """The runs that could not be replayed for one reason."""

    count: int
    example: str


class ReplayProgress(Stored):
    id: str
    token_id: str
    tenant: str | None
    request: dict[str, Any]
    """To send again if this stops half-way."""
    status: Literal["running", "finished", "stopped"] = "running"
    error: str | None = None
    updated_at: Time
    total: int
    replayed: int = 0
    already_replayed: int = 0
    skipped: int = 0
    reasons: dict[str, Skipped] = {}
    """The commonest of them."""

    @property
    def done(self) -> int:
        return self.replayed + self.already_replayed + self.skipped
