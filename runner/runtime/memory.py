"""Services with no server behind them, for local runs, tests and `runner.Sandbox`."""

from runner.model.events import Event
from runner.runtime.context import Services, Transport
from runner.runtime.governance.governor import Governor
from runner.runtime.toolbox import Tool
from runner.store.table import MemoryTable


def in_memory(
    transport: Transport,
    tools: dict[str, Tool],
    rules: str = "",
    emitted: list[tuple[Event, float]] | None = None,
) -> Services:
    async def send_event(event: Event, delay: float) -> None:
        if emitted is not None:
            emitted.append((event, delay))

    governor = Governor(MemoryTable(), approval_expiry=3600, rules=rules)
    return Services(transport, MemoryTable(), MemoryTable(), tools, governor, send_event)
