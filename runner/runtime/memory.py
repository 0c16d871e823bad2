"""Services with no server behind them, for local runs, tests, playback and snippets."""

from runner.clock import SYSTEM_CLOCK, Clock
from runner.model.events import Event
from runner.runtime.context import Services
from runner.runtime.governance.governor import Governor
from runner.runtime.network.messages import Transport
from runner.runtime.toolbox import Tool
from runner.store.collections import STATE, STEPS
from runner.store.table import MemoryTable

_APPROVAL_EXPIRY = 3600


def in_memory(
    transport: Transport,
    tools: dict[str, Tool],
    rules: str = "",
    emitted: list[tuple[Event, float]] | None = None,
    clock: Clock = SYSTEM_CLOCK,
) -> Services:
    """Each emitted event is added to `emitted`, with its delay."""

    async def send_event(event: Event, delay: float, _: str) -> None:
        if emitted is not None:
            emitted.append((event, delay))

    return Services(
        transport=transport,
        state=MemoryTable(STATE),
        steps=MemoryTable(STEPS),
        tools=tools,
        governor=Governor(MemoryTable, clock, _APPROVAL_EXPIRY, rules=rules),
        send_event=send_event,
        clock=clock,
    )
