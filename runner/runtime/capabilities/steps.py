"""What a run has already done, kept so that its later attempts do not do it again."""

import time
from typing import Any

from runner.errors import Outdated
from runner.guest.messages import StepValue
from runner.model.base import Input
from runner.model.names import digest
from runner.model.text import dumps
from runner.model.units import show_size
from runner.runtime.capabilities.capability import Capability, PlayedCall
from runner.runtime.context import Context
from runner.sandbox.job import Refusal
from runner.store.collections import steps_purpose
from runner.store.table import Entry, until_it_wins
from runner.telemetry.spans import span

MAX_STEPS = 1000
MAX_VALUE = 256 << 10
_SHOWN_NAME = 200


class Step(Input):
    name: str


class Finished(Step):
    value: Any
    awaited: bool


class Get(Capability[Step, StepValue | None]):
    name = "step.get"
    request_type = Step

    async def perform(self, context: Context, request: Step, _: bytes) -> StepValue | None:
        context.count("steps", MAX_STEPS)
        stored = await recall(context, "step", request.name)
        if stored is None:
            context.steps_begun[request.name] = time.time()  # for its span, so never a test's clock
            return None
        context.keep_secret(stored["secrets"])
        context.note("step", f"step {request.name[:_SHOWN_NAME]!r} was done before", 0, reused=True)
        return {"value": stored["value"], "awaited": stored["awaited"]}

    def play(self, request: Step, played: PlayedCall) -> StepValue | None:
        value: StepValue | None = played.answer(otherwise=None)
        return value


class Save(Capability[Finished, None]):
    name = "step.save"
    request_type = Finished
    identified_by = ("name",)

    async def perform(self, context: Context, request: Finished, _: bytes) -> None:
        shown = repr(request.name[:_SHOWN_NAME])
        begun = context.steps_begun.pop(request.name, None)
        if begun is None:
            raise Refusal("value", f"The step {shown} was never begun.")
        if len(dumps(request.value)) > MAX_VALUE:
            limit = show_size(MAX_VALUE)
            raise Refusal("policy", f"The value of step {shown} is over the limit of {limit}.")
        with span("step", started=begun) as step:
            masked_name = context.transcript.masker.text(request.name)
            step.set({"hookrunner.step": masked_name[:_SHOWN_NAME]})
            # A later attempt that reuses the value must mask the secrets that it may hold.
            stored = {
                "value": request.value,
                "awaited": request.awaited,
                "secrets": context.secrets,
            }
            await remember(context, "step", request.name, stored)
        context.note("step", f"step {shown} done", time.time() - begun)

    def play(self, request: Finished, played: PlayedCall) -> None:
        played.answer(otherwise=None)


def _place(context: Context, kind: str, name: str) -> str:
    return f"{context.tenant}.{context.steps_scope}.{digest(kind, name)}"


async def recall(context: Context, kind: str, name: str) -> Any:
    """What an earlier attempt of this run has remembered, or None."""
    record = await context.services.steps.get(_place(context, kind, name))
    if record is None:
        return None
    return context.services.unseal(record, steps_purpose(context.tenant))


async def remember(context: Context, kind: str, name: str, value: Any) -> None:
    """The value is encrypted, since a step often returns a token."""
    record = context.services.seal(value, steps_purpose(context.tenant))
    table = context.services.steps
    place = _place(context, kind, name)

    async def overwrite() -> None:
        await context.replace(table, await table.read(place), record)

    try:
        await context.replace(table, Entry(table.collection, place), record)
    except Outdated:
        # An interrupted attempt's write has landed late. Ours is the value that the run uses.
        await until_it_wins(overwrite)
