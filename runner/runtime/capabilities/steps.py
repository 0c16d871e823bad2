"""What a run has already done, kept so that its later attempts do not do it again."""

import time
from typing import Any

from runner.errors import Outdated
from runner.model.base import FORMAT, Input
from runner.model.names import digest
from runner.model.text import dumps, loads
from runner.model.units import show_size
from runner.runtime.context import Context
from runner.sandbox.job import Refusal
from runner.store.table import until_it_wins
from runner.telemetry.spans import span

MAX_STEPS = 1000
MAX_VALUE = 256 << 10


class Step(Input):
    name: str


class Finished(Step):
    value: Any
    awaited: bool


def steps_purpose(tenant: str) -> str:
    return f"steps/{tenant}"


def _place(context: Context, kind: str, name: str) -> str:
    return f"{context.tenant}.{context.event.steps_scope(context.run_id)}.{digest(kind, name)}"


async def recall(context: Context, kind: str, name: str) -> Any:
    data, _ = await context.services.steps.get(_place(context, kind, name))
    return data and context.services.unseal(loads(data), steps_purpose(context.tenant))


async def remember(context: Context, kind: str, name: str, value: Any) -> None:
    """Encrypted, since a step often returns a token."""
    record = {"format": FORMAT, **context.services.seal(value, steps_purpose(context.tenant))}
    table, place = context.services.steps, _place(context, kind, name)

    async def overwrite() -> None:
        await context.replace(table, place, record, (await table.get(place))[1])

    try:
        await context.replace(table, place, record, 0)
    except Outdated:  # an interrupted attempt's write landed late, and this is the value in use
        await until_it_wins(overwrite)


async def get(context: Context, arguments: Step, _: bytes) -> dict[str, Any] | None:
    context.count("steps", MAX_STEPS)
    stored = await recall(context, "step", arguments.name)
    if stored is None:
        context.steps_begun[arguments.name] = time.time()
        return None
    context.keep_secret(stored["secrets"])
    context.note("step", f"step {arguments.name[:200]!r} was done before", 0, reused=True)
    return {"value": stored["value"], "awaited": stored["awaited"]}


async def save(context: Context, arguments: Finished, _: bytes) -> None:
    name = arguments.name
    begun = context.steps_begun.pop(name, None)
    if begun is None:
        raise Refusal("value", f"The step {name[:200]!r} was never begun.")
    if len(dumps(arguments.value)) > MAX_VALUE:
        limit = show_size(MAX_VALUE)
        raise Refusal("policy", f"The value of step {name[:200]!r} is over the limit of {limit}.")
    with span("step", started=begun) as step:
        step.set({"hookrunner.step": context.transcript.masker.text(name)[:200]})
        stored = {
            "value": arguments.value,
            "awaited": arguments.awaited,
            "secrets": context.secrets,
        }
        await remember(context, "step", name, stored)
    context.note("step", f"step {name[:200]!r} done", time.time() - begun)
