"""Every call that the host answers."""

from typing import Any

from runner.model.base import Input
from runner.model.recordings import RecordedCall
from runner.runtime.capabilities import budgets, emit, http, rules, state, steps, tools
from runner.runtime.capabilities.capability import Capability
from runner.runtime.context import Context
from runner.sandbox.job import Interruption

_ALL: list[Capability[Any, Any]] = [
    http.Http(),
    state.Get(),
    state.Set(),
    state.Increment(),
    state.Delete(),
    steps.Get(),
    steps.Save(),
    emit.Emit(),
    tools.CallTool(),
    rules.Check(),
    rules.Enforce(),
    budgets.Spend(),
    budgets.Remaining(),
]
CAPABILITIES = {capability.name: capability for capability in _ALL}


class _Unknown(Capability[Input, None]):
    """Lets a call that a later release recorded be masked and matched in the general way."""

    async def perform(self, context: Context, request: Input, attachment: bytes) -> None:
        raise Interruption("security", "The sandbox made a call that does not exist.")


def capability_of(call: RecordedCall) -> Capability[Any, Any]:
    return CAPABILITIES.get(call["call"]) or _Unknown()
