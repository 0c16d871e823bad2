"""What a capability knows: the run that is calling, and the parts that serve it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from runner.clock import Clock
from runner.model.base import FORMAT
from runner.model.events import Event
from runner.model.manifest import Manifest
from runner.model.network import NetworkRule
from runner.model.waits import Wait
from runner.runtime.awaited import AwaitedEvents
from runner.runtime.governance.governor import Asker, Governor
from runner.runtime.network.messages import Transport
from runner.runtime.pacing import HeldUp, Paces
from runner.runtime.toolbox import Tool
from runner.sandbox.job import Refusal
from runner.sandbox.transcript import Transcript
from runner.store.collections import SealedValue, StateRecord
from runner.store.table import Entry, Table

if TYPE_CHECKING:  # a local run has no keyring, and need not load its library
    from runner.store.keyring import Keyring

R = TypeVar("R")

LOCAL = "local"
"""The tenant and the installation of a run that has no server."""
MAX_SECRETS = 200
EFFECTS = "calls with an effect"

Effect = Literal["none", "installation", "outside"]
"""What a call may change: nothing that matters here, its installation's data, or the world."""


class Guard:
    """What must hold before a handler's call takes effect. Without a worker, nothing must."""

    async def before_call(self, effect: Effect) -> None:
        """May raise an Interruption."""

    async def before_write(self) -> None:
        """Is awaited between the read of a record and its conditional write."""


@dataclass(frozen=True)
class Services:
    """What many runs share. A local run has these in memory."""

    transport: Transport
    state: Table[StateRecord]
    steps: Table[SealedValue]
    tools: dict[str, Tool]
    governor: Governor
    send_event: Callable[[Event, float, str], Awaitable[None]]
    """Takes the event, its delay, and the installation that emits it."""
    clock: Clock
    awaited: AwaitedEvents
    keyring: "Keyring | None" = None
    paces: Paces | None = None
    """Tests have none, so that they never sleep."""
    chain_sizes: dict[str, int] = field(default_factory=dict)
    """How many events each recent chain has emitted, the least recent first."""

    def seal(self, value: Any, purpose: str) -> SealedValue:
        if self.keyring is None:
            return {"format": FORMAT, "value": value}
        return {"format": FORMAT, "sealed": self.keyring.seal(value, purpose)}

    def unseal(self, record: SealedValue, purpose: str) -> Any:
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
    budgets: list[str]
    """Those that were attached when the attempt began."""
    transcript: Transcript
    guard: Guard
    transport: Transport
    """That of the services, with the app's credentials if the host holds any."""
    without_credentials: Callable[[bytes], bytes] = bytes
    """Masks those credentials in an event's body."""
    author_is_host: bool = False
    """The app's author runs the host too, so a tool's errors are not kept from them."""
    manifest: Manifest | None = None
    """None for a snippet, whose `network` and `tools` come from a sandbox's policy."""
    waits: int = 0
    """How many waits the attempt has begun."""
    resumed: Wait | None = None
    """The wait that has just ended."""
    held_up: HeldUp = field(default_factory=HeldUp)
    secrets: list[str] = field(default_factory=list)
    """The secret state that this attempt has seen."""
    has_inherited_calls: bool = False
    """Whether its app's import made calls, in an earlier attempt of the same process."""
    steps_begun: dict[str, float] = field(default_factory=dict)
    _counts: dict[str, int] = field(default_factory=dict)

    @property
    def has_manifest(self) -> bool:
        return self.manifest is not None

    @property
    def tenant(self) -> str:
        return self.event.tenant

    @property
    def asker(self) -> Asker:
        return Asker(
            f"app:{self.app}", self.tenant, self.app, self.run_id, self.event.correlation_id
        )

    @property
    def steps_scope(self) -> str:
        return self.event.steps_scope(self.run_id)

    async def replace(
        self, table: Table[R], entry: Entry[R], record: R | None, ttl: float | None = None
    ) -> None:
        """Write over what was read. Raises Outdated if that has changed.

        The worker checks its lease between the read and the write. So if it has lost the run, as in
        a freeze, it can never undo what its successor wrote.
        """
        await self.guard.before_write()
        await table.replace(entry, record, ttl)

    def count(self, what: str, limit: int | None = None) -> int:
        """Count one more of something, unless that passes its limit. Gives the count."""
        if limit is not None and self.counted(what) >= limit:
            raise Refusal("policy", f"A run may make at most {limit:,} {what}.")
        self._counts[what] = self.counted(what) + 1
        return self._counts[what]

    def counted(self, what: str) -> int:
        return self._counts.get(what, 0)

    def keep_secret(self, texts: Sequence[str]) -> None:
        fresh = [text for text in dict.fromkeys(texts) if text not in self.secrets]
        if len(self.secrets) + len(fresh) > MAX_SECRETS:
            raise Refusal(
                "policy", f"A run may handle at most {MAX_SECRETS} secret values from state."
            )
        self.secrets += fresh
        self.transcript.masker.add(fresh)

    def note(self, call: str, message: str, seconds: float, **fields: Any) -> None:
        """Add a line to the trace. Its time is when the call ended."""
        fields = {"call": call, "duration_ms": round(seconds * 1000, 3), **fields}
        self.transcript.log("info", message, fields)
