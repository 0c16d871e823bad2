"""Answers a handler's calls. A new capability is one function, and one line in CALLS."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel, ValidationError

from runner.errors import HookrunnerError, LimitReached
from runner.model.documents import explain
from runner.runtime.capabilities import emit, http, policy, state, steps, tools
from runner.runtime.context import Context
from runner.runtime.recording import Recorder
from runner.sandbox.job import Interruption, Refusal

MAX_CALLS = 20_000
CALLS: dict[str, tuple[type[BaseModel], Callable[[Context, Any, bytes], Awaitable[Any]]]] = {
    "http": (http.Request, http.request),
    "state.get": (state.Key, state.get),
    "state.set": (state.Setting, state.put),
    "state.increment": (state.Increment, state.increment),
    "state.delete": (state.Key, state.delete),
    "step.get": (steps.Step, steps.get),
    "step.save": (steps.Finished, steps.save),
    "emit": (emit.Emission, emit.emit),
    "tool": (tools.Call, tools.call),
    "policy.check": (policy.Question, policy.check),
    "policy.enforce": (policy.Question, policy.check_and_enforce),
    "budget.spend": (policy.Spend, policy.spend),
    "budget.remaining": (policy.Nothing, policy.remaining),
}


class RunHost:
    """`before` is awaited ahead of every call, and is told if the call reaches outside."""

    def __init__(
        self,
        context: Context,
        recorder: Recorder | None = None,
        before: Callable[[bool], Awaitable[None]] | None = None,
    ) -> None:
        self.context, self.recorder, self._before = context, recorder, before
        self.calls = 0

    async def answer(self, call: str, arguments: dict[str, Any], attachment: bytes) -> Any:
        self.calls += 1
        if call not in CALLS:
            raise Interruption("security", "The sandbox made a call that does not exist.")
        if self.calls > MAX_CALLS:
            raise Interruption("policy", f"A run may make at most {MAX_CALLS:,} calls to the host.")
        ending: dict[str, Any] = {"unanswered": True}
        try:
            ending = {"answer": await self.perform(call, arguments, attachment)}
            return ending["answer"]
        except Refusal as refusal:
            ending = {"refusal": {"kind": refusal.kind, "message": refusal.message}}
            if refusal.kind == "security":  # the handler may catch it
                self.context.transcript.log("warning", refusal.message, {"violation": "security"})
            raise
        except Interruption as stop:
            ending = {"interruption": {"kind": stop.fault.kind, "message": stop.fault.message}}
            raise
        finally:
            if self.recorder is not None:
                self.recorder.add(call, arguments, attachment, ending)

    async def perform(self, call: str, arguments: dict[str, Any], attachment: bytes) -> Any:
        asked = checked(call, arguments)
        try:
            if self._before is not None:
                await self._before(call in ("http", "tool"))
            return await CALLS[call][1](self.context, asked, attachment)
        except LimitReached as error:
            raise Refusal("policy", error.message) from None
        except HookrunnerError as error:
            # The handler must not go on as if a check had passed or a write had been made.
            raise Interruption("internal", f"{call} could not be carried out. {error}") from None


def checked(call: str, arguments: dict[str, Any]) -> Any:
    try:
        return CALLS[call][0].model_validate(arguments)
    except ValidationError as error:
        faults = " ".join(explain(each) for each in error.errors())
        raise Refusal("value", f"{call}: {faults}") from None
