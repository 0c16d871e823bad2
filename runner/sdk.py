"""What a handler imports. Everything here is carried out by the host."""

from __future__ import annotations

from _contextvars import ContextVar
from itertools import count as _count

from runner.guest import calls as _calls
from runner.guest.body import parse as _parse
from runner.guest.exceptions import BudgetError, Fail, PolicyError, Retry, SecurityError, ToolError
from runner.guest.exceptions import seconds as _seconds
from runner.guest.payload import File, Meta, Payload
from runner.guest.plain import plain as _plain
from runner.guest.reply import Reply

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from datetime import timedelta
    from decimal import Decimal
    from typing import Any, TypeVar

    from runner.guest.messages import Decision

    T = TypeVar("T")

__all__ = [
    "BudgetError",
    "Fail",
    "File",
    "Meta",
    "Payload",
    "PolicyError",
    "Reply",
    "Retry",
    "SecurityError",
    "ToolError",
    "budget",
    "emit",
    "policy",
    "sleep",
    "state",
    "step",
    "tools",
    "wait_for",
]

_steps_seen: set[str] = set()
_waits_seen: set[str] = set()
_current_step: ContextVar[str] = ContextVar("step", default="")
_call_counts: dict[tuple[str, str], _count[int]] = {}


def _default_key(action: str) -> str:
    """The key of an emit or a spend that was given none: its step, and its number in that step.

    Each step counts by itself, so a retry that skips a finished step shifts no other key.
    """
    step_name = _current_step.get()
    counter = _call_counts.setdefault((step_name, action), _count(1))
    return f"{step_name}/{action}/{next(counter)}"  # one step, so threads never share a number


class _State:
    """JSON values that belong to this installation and outlive the run."""

    def get(self, key: str, default: Any = None) -> Any:
        found = _calls.state_get(key)
        return default if found is None else found["value"]

    def set(
        self,
        key: str,
        value: Any,
        *,
        ttl: float | timedelta | None = None,
        if_absent: bool = False,
        secret: bool = False,
    ) -> bool:
        """Store a value. Returns False if `if_absent` was asked for and the key was there."""
        return _calls.state_set(key, value, _seconds(ttl, "ttl"), if_absent, secret)

    def increment(self, key: str, by: int = 1, *, ttl: float | timedelta | None = None) -> int:
        """Add to a counter atomically, and return it. `ttl` applies when the key is new."""
        return _calls.state_increment(key, by, _seconds(ttl, "ttl"))

    def delete(self, key: str) -> None:
        _calls.state_delete(key)

    def keys(self, prefix: str = "") -> list[str]:
        """The keys that start with `prefix`, in order."""
        return _calls.state_keys(prefix)


def step(name: str, fn: Callable[[], T]) -> T:
    """Call `fn` once for this run. Later attempts get its stored value, as JSON gives it back.

    With an async `fn`, await the result. A crash inside `fn` repeats it.
    """
    if not callable(fn):
        raise Fail(f"step({name!r}, fn) takes a function, not its result. Write `lambda: ...`.")
    if name in _steps_seen:
        raise Fail(f"The step name {name!r} was used twice. Give each step its own name.")
    _steps_seen.add(name)
    stored = _calls.step_get(name)
    value: Any
    if stored is not None:
        value = _as_awaitable(stored["value"]) if stored["awaited"] else stored["value"]
    else:
        token = _current_step.set(name)
        try:
            value = fn()
        finally:
            _current_step.reset(token)
        if hasattr(value, "__await__"):
            value = _await_and_save(name, value)
        else:
            value = _save(name, value, awaited=False)
    return value  # type: ignore[no-any-return]


def _save(name: str, value: object, awaited: bool) -> Any:
    value = _plain(value, f"The value of step {name!r}")
    _calls.step_save(name, value, awaited)
    return value


async def _as_awaitable(value: object) -> object:
    return value


async def _await_and_save(name: str, pending: Awaitable[object]) -> Any:
    token = _current_step.set(name)
    try:
        return _save(name, await pending, awaited=True)
    finally:
        _current_step.reset(token)


def _begin_wait(name: str, span: float | timedelta | str, argument: str) -> float:
    """Gives the span in seconds. One such as `due - now` is negative once the wait is over."""
    seconds = _seconds(span, argument, may_be_past=True)
    if seconds is None:
        raise Fail(f'The wait {name!r} needs a {argument}, such as "3d".')
    if name in _waits_seen:
        raise Fail(f"The wait name {name!r} was used twice. Give each wait its own name.")
    _waits_seen.add(name)
    return seconds


def sleep(name: str, duration: float | timedelta | str) -> None:
    """Stop here for up to a year. The handler then starts again from the top, and passes this."""
    _calls.sleep(name, _begin_wait(name, duration, "duration"))


def wait_for(
    name: str,
    type: str,
    match: dict[str, Any] | None = None,
    *,
    timeout: float | timedelta | str,
) -> Any:
    """As `sleep`, until an event of this type has these values at these dotted paths.

    Gives its parsed body, or None at the timeout. app.toml must list the type under `waits_for`.
    """
    found = _calls.wait_for(name, type, match or {}, _begin_wait(name, timeout, "timeout"))
    return None if found is None else _parse(found["body"], found["content_type"])


def emit(
    type: str, data: Any = None, *, delay: float | timedelta | None = None, key: str | None = None
) -> str:
    """Send an event to this tenant's apps, once per key in this run. Returns the event's ID."""
    if key is None:
        key = _default_key(f"emit {type}")
    return _calls.emit(type, data, _seconds(delay, "delay"), key)


class _Tools:
    """The platform's functions that app.toml lists: `tools.get_customer(id="c_1")`."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)

        def call(*positional: object, **arguments: Any) -> Any:
            if positional:
                raise TypeError(f"tools.{name}() takes its arguments by name")
            return _calls.tool(name, arguments)

        return call


class _Policy:
    """The operator's rules."""

    def check(self, action: str, /, **context: Any) -> Decision:
        """What the rules say, without acting on it."""
        return _calls.policy_check(action, context)

    def check_and_enforce(self, action: str, /, **context: Any) -> Decision:
        """Go on if allowed, and raise PolicyError if denied.

        If approval is needed, the attempt stops here and starts again once it is given.
        """
        return _calls.policy_enforce(action, context)


class _Budget:
    """The budgets that are attached to this tenant and this installation."""

    def spend(self, amount: Decimal | float | str, *, key: str | None = None) -> None:
        """Spend once per key in this run, or raise BudgetError."""
        _calls.budget_spend(str(amount), _default_key("spend") if key is None else key)

    def remaining(self) -> Decimal | None:
        """What the tightest budget has left; None with no budget."""
        from decimal import Decimal

        left = _calls.budget_remaining()
        return None if left is None else Decimal(left)

    def can_spend(self, amount: Decimal | float | str) -> bool:
        from decimal import Decimal

        left = self.remaining()
        return left is None or left >= Decimal(str(amount))


state = _State()
tools = _Tools()
policy = _Policy()
budget = _Budget()
