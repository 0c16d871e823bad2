"""Every call that a handler can make to the host. `runtime/` answers them."""

from __future__ import annotations

from runner.guest import channel
from runner.guest.plain import plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from runner.guest.messages import (
        Answer,
        AwaitedEvent,
        ConnectRequest,
        Decision,
        DirectRequest,
        RefusalReport,
        ReplyPart,
        StateValue,
        StepValue,
    )


def _call(call: str, /, **arguments: object) -> Any:
    """Call the host. Each argument is made plain by itself, so that an error can name it."""
    return channel.call(call, {name: plain(value, name) for name, value in arguments.items()})


def socket_connect(request: ConnectRequest) -> Answer:
    """Its value is a `Connected`, and its descriptor is the guest's end of the connection."""
    return channel.ask("socket.connect", request)


def socket_fault(connection: int, timed_out: bool) -> RefusalReport | None:
    """Why the host has closed a connection. With `timed_out`, the host gives up on it first."""
    fault: RefusalReport | None = _call("socket.fault", connection=connection, timed_out=timed_out)
    return fault


def http_request(request: DirectRequest, body: bytes) -> ReplyPart | None:
    """None if the host wants this call through a socket."""
    part: ReplyPart | None = channel.call("http.request", request, body)
    return part


def http_more(is_wanted: bool) -> ReplyPart:
    """The next part of a reply. If it is not wanted, the host hangs up, and gives a last one."""
    part: ReplyPart = channel.call("http.more", {"is_wanted": is_wanted})
    return part


def state_get(key: str) -> StateValue | None:
    found: StateValue | None = _call("state.get", key=key)
    return found


def state_set(key: str, value: object, ttl: float | None, if_absent: bool, secret: bool) -> bool:
    stored = _call("state.set", key=key, value=value, ttl=ttl, if_absent=if_absent, secret=secret)
    return bool(stored)


def state_increment(key: str, by: int, ttl: float | None) -> int:
    total: int = _call("state.increment", key=key, by=by, ttl=ttl)
    return total


def state_delete(key: str) -> None:
    _call("state.delete", key=key)


def state_keys(prefix: str) -> list[str]:
    keys: list[str] = _call("state.keys", prefix=prefix)
    return keys


def sleep(name: str, seconds: float) -> None:
    _call("sleep", name=name, seconds=seconds)


def wait_for(name: str, type: str, match: dict[str, Any], timeout: float) -> AwaitedEvent | None:
    found: AwaitedEvent | None = _call(
        "wait_for", name=name, type=type, match=match, timeout=timeout
    )
    return found


def step_get(name: str) -> StepValue | None:
    found: StepValue | None = _call("step.get", name=name)
    return found


def step_save(name: str, value: object, awaited: bool) -> None:
    """Store a finished step's value, which must be plain already."""
    channel.call("step.save", {"name": name, "value": value, "awaited": awaited})


def emit(type: str, data: object, delay: float | None, key: str) -> str:
    return str(_call("emit", type=type, data=data, delay=delay, key=key))


def tool(name: str, arguments: dict[str, Any]) -> Any:
    return _call("tool", name=name, arguments=arguments)


def policy_check(action: str, context: dict[str, Any]) -> Decision:
    decision: Decision = _call("policy.check", action=action, context=context)
    return decision


def policy_enforce(action: str, context: dict[str, Any]) -> Decision:
    decision: Decision = _call("policy.enforce", action=action, context=context)
    return decision


def budget_spend(amount: str, key: str) -> None:
    _call("budget.spend", amount=amount, key=key)


def budget_remaining() -> str | None:
    left: str | None = _call("budget.remaining")
    return left
