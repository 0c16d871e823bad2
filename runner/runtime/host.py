"""Answers a handler's calls by carrying them out."""

from typing import Any

from runner.errors import HookrunnerError, LimitReached
from runner.model.recordings import RecordedCall
from runner.runtime.capabilities.capability import Capability
from runner.runtime.capabilities.registry import CAPABILITIES
from runner.runtime.context import Context
from runner.runtime.recording import Recorder
from runner.sandbox.job import Interruption, Refusal

CALLS = "calls to the host"
MAX_CALLS = 20_000


def capability_for(context: Context, call: str) -> Capability[Any, Any]:
    """Counts the call. Playback starts its answers with this too."""
    count = context.count(CALLS)
    if call not in CAPABILITIES:
        raise Interruption("security", "The sandbox made a call that does not exist.")
    if count > MAX_CALLS:
        raise Interruption("policy", f"A run may make at most {MAX_CALLS:,} {CALLS}.")
    return CAPABILITIES[call]


class LiveHost:
    """The host of one attempt. With a recorder, it records each call and how it ended."""

    def __init__(self, context: Context, recorder: Recorder | None = None) -> None:
        self._context = context
        self._recorder = recorder

    async def answer(self, call: str, arguments: dict[str, Any], attachment: bytes) -> Any:
        capability = capability_for(self._context, call)
        record = RecordedCall(call=call, arguments=arguments)
        try:
            record["answer"] = await self._perform(capability, arguments, attachment)
            return record["answer"]
        except Refusal as refusal:
            record["refusal"] = {"kind": refusal.kind, "message": refusal.message}
            if refusal.kind == "security":  # logged here, since the handler may catch it
                self._context.transcript.log("warning", refusal.message, {"violation": "security"})
            raise
        except Interruption as stop:
            record["interruption"] = {"kind": stop.fault.kind, "message": stop.fault.message}
            raise
        except BaseException:
            record["unanswered"] = True
            raise
        finally:
            if self._recorder is not None:
                self._recorder.add(record, attachment)

    async def _perform(
        self, capability: Capability[Any, Any], arguments: dict[str, Any], attachment: bytes
    ) -> Any:
        if secrets := capability.secrets_in(arguments):
            self._context.keep_secret(secrets)
        request = capability.parse(arguments)
        try:
            await self._context.guard.before_call(capability.effect)
            capability.check_declared(self._context, request)
            return await capability.perform(self._context, request, attachment)
        except LimitReached as error:
            raise Refusal("policy", error.message) from None
        except HookrunnerError as error:
            # The handler must not go on as if a check had passed or a write had been made.
            message = f"{capability.name} could not be carried out. {error}"
            raise Interruption("internal", message) from None
