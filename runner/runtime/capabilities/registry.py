"""Every call that the host answers."""

from typing import Any

from runner.model.recordings import RecordedCall
from runner.runtime.capabilities import budgets, emit, http, rules, state, steps, tcp, tools, waits
from runner.runtime.capabilities.capability import CallKind, Capability

_ALL: list[Capability[Any, Any]] = [
    state.Get(),
    state.Set(),
    state.Increment(),
    state.Delete(),
    state.Keys(),
    waits.Sleep(),
    waits.WaitFor(),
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
HTTP = http.Http()
TCP = tcp.Tcp()
_KINDS: dict[str, CallKind[Any, Any]] = {**CAPABILITIES, HTTP.name: HTTP, TCP.name: TCP}


def kind_of(call: RecordedCall) -> CallKind[Any, Any]:
    """A call that a later release recorded is masked and matched in the general way."""
    return _KINDS.get(call["call"]) or CallKind()
