"""What a capability knows: the run that is calling, and the parts that serve it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from runner.model.events import Event
from runner.model.network import NetworkRule
from runner.runtime.governance.governor import Asker, Governor
from runner.sandbox.job import Refusal
from runner.sandbox.transcript import Transcript
from runner.store.table import Table

if TYPE_CHECKING:
    from runner.runtime.toolbox import Tool
    from runner.store.keyring import Keyring


class Transport(Protocol):
    async def send(
        self, method: str, url: str, headers: list[tuple[str, str]], body: bytes, timeout: float
    ) -> dict[str, Any]:
        """Gives `status`, `reason`, `headers` and `body`, or raises a Refusal."""


@dataclass
class Services:
    """Shared by many runs. A local run has these in memory."""

    transport: Transport
    state: Table
    steps: Table
    tools: "dict[str, Tool]"
    governor: Governor
    send_event: Callable[[Event, float], Awaitable[None]]
    """Takes the event and its delay."""
    keyring: "Keyring | None" = None
    emitted: dict[str, int] = field(default_factory=dict)
    """How many events each recent chain has emitted."""

    def seal(self, value: Any, purpose: str) -> dict[str, Any]:
        return {"sealed": self.keyring.seal(value, purpose)} if self.keyring else {"value": value}

    def unseal(self, record: dict[str, Any], purpose: str) -> Any:
        if self.keyring is not None and "sealed" in record:
            return self.keyring.open(record["sealed"], purpose)
        return record["value"]


@dataclass(slots=True)
class Context:
    """One attempt. The host fills all of this in; nothing here comes from the handler."""

    services: Services
    event: Event
    app: str
    installation: str
    run_id: str
    iparams: dict[str, Any]
    network: Sequence[NetworkRule]
    tools: Sequence[str]
    transcript: Transcript
    counts: dict[str, int] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    """Secret state that this attempt has seen."""
    steps_begun: dict[str, float] = field(default_factory=dict)
    approval: str | None = None
    """Set if the attempt stopped to wait for this approval."""
    has_manifest: bool = True
    """If not, `network` comes from a sandbox's policy."""
    local: bool = False
    """The app's author runs the host too, so nothing of the host is kept from them."""
    hold: Callable[[], Awaitable[None]] | None = None
    """Returns only while this worker is known to have the run."""

    @property
    def tenant(self) -> str:
        return self.event.tenant

    @property
    def asker(self) -> Asker:
        return Asker(
            f"app:{self.app}", self.tenant, self.app, self.run_id, self.event.correlation_id
        )

    async def replace(
        self, table: Table, key: str, value: object, revision: int, ttl: float | None = None
    ) -> None:
        """Write over what was read at `revision`. Raises Outdated if that has changed.

        The lease is checked between the read and the write, so a worker that has lost the run, as
        in a freeze, can never undo what its successor wrote.
        """
        if self.hold is not None:
            await self.hold()
        await table.put(key, value, expect=revision, ttl=ttl)

    def count(self, what: str, limit: int) -> None:
        if self.counts.get(what, 0) >= limit:
            raise Refusal("policy", f"A run may make at most {limit:,} {what}.")
        self.counts[what] = self.counts.get(what, 0) + 1

    def keep_secret(self, texts: Sequence[str]) -> None:
        fresh = [text for text in dict.fromkeys(texts) if text not in self.secrets]
        if len(self.secrets) + len(fresh) > 200:
            raise Refusal("policy", "A run may handle at most 200 secret values from state.")
        self.secrets += fresh
        self.transcript.masker.add(fresh)

    def note(self, call: str, message: str, seconds: float, **fields: Any) -> None:
        """A line in the trace. Its time is when the call ended."""
        fields = {"call": call, "duration_ms": round(seconds * 1000, 3), **fields}
        self.transcript.log("info", message, fields)
