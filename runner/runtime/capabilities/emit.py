"""Events that a handler sends to its tenant's other apps."""

import asyncio
from typing import Any

from pydantic import Field

from runner.errors import LimitReached
from runner.model.base import Input
from runner.model.events import MAX_LABEL, Event
from runner.model.manifest import MAX_DELAY
from runner.model.names import digest
from runner.model.text import dumps
from runner.model.units import show_size
from runner.runtime.capabilities import steps
from runner.runtime.capabilities.capability import Capability, PlayedCall
from runner.runtime.context import Context
from runner.sandbox.job import Interruption, Refusal
from runner.telemetry.spans import messaging, span

MAX_DATA = 512 << 10
MAX_PER_RUN = 1000
MAX_DEPTH = 16
MAX_PER_CHAIN = 5000
LOOP_DELAY = 60
"""An event delayed this long starts a new chain, so that a handler may keep a schedule."""
_SHOWN_KEY = 200
_CHAINS_KEPT = 10_000
_LOOKS_FOR_ROOM = 8
_BETWEEN_LOOKS_SECONDS = 0.25


class Emission(Input):
    type: str = Field(min_length=1, max_length=MAX_LABEL)
    data: Any
    delay: float | None = Field(ge=0, le=MAX_DELAY)
    key: str


class Emit(Capability[Emission, str]):
    name = "emit"
    request_type = Emission
    effect = "installation"
    identified_by = ("key",)

    async def perform(self, context: Context, request: Emission, _: bytes) -> str:
        is_first = context.count("emits", MAX_PER_RUN) == 1
        if sent := await steps.recall(context, "emit", request.key):
            if context.waits:  # a long job may be using one key for different events
                shown = context.transcript.masker.text(request.key)[:_SHOWN_KEY]
                context.note(
                    "emit", f"the emit with the key {shown!r} was sent before", 0, reused=True
                )
            return str(sent)
        masker = context.transcript.masker
        delay = request.delay or 0
        body = dumps(masker.value(request.data))
        if len(body) > MAX_DATA:
            raise Refusal("policy", f"An emitted event is over the limit of {show_size(MAX_DATA)}.")
        # Only a run's first emit may start a new chain: with two, each round could double.
        starts_chain = is_first and delay >= LOOP_DELAY
        with span("publish hooks.events", "producer") as sending:
            sending.set(messaging("send", "hooks.events.{tenant}.{type}"))
            event = Event(
                tenant=context.tenant,
                type=masker.text(request.type),
                source=f"app:{context.app}",
                id="evt_" + digest(context.steps_scope, request.key)[:24],
                correlation_id=context.event.correlation_id,
                body=body,
                traceparent=sending.traceparent,
                trace_id=context.event.trace_id,
                lineage=_lineage(context, starts_chain),
            )
            await _send(context, event, delay)
        await steps.remember(context, "emit", request.key, event.id)
        later = f", due in {delay:g}s" if delay else ""
        context.note("emit", f"emitted {event.type}{later}", 0, event_id=event.id)
        return event.id

    def play(self, request: Emission, played: PlayedCall) -> str:
        return str(played.answer(otherwise="evt_playback"))


async def _send(context: Context, event: Event, delay: float) -> None:
    """At the tenant's quota, wait a moment for finished events to go, and then retry the run."""
    for looks_left in reversed(range(_LOOKS_FOR_ROOM)):
        try:
            await context.services.send_event(event, delay, context.installation)
            return
        except LimitReached as error:
            if not looks_left:
                raise Interruption("retry", f"An event was not emitted. {error}") from None
        await asyncio.sleep(_BETWEEN_LOOKS_SECONDS)
        await context.guard.before_write()


def _lineage(context: Context, starts_chain: bool) -> dict[str, Any]:
    """Where the new event stands in its chain. Refuses one that looks like part of a loop."""
    parent = context.event.lineage or {"root": context.run_id, "depth": 0}
    root = parent["root"]
    sizes = context.services.chain_sizes
    sizes[root] = sizes.pop(root, 0) + 1  # popped first, so that it moves to the recent end
    if len(sizes) > _CHAINS_KEPT:
        del sizes[next(iter(sizes))]
    if parent["depth"] >= MAX_DEPTH or sizes[root] > MAX_PER_CHAIN:
        raise Refusal(
            "policy",
            f"This looks like a loop of events: a chain may be {MAX_DEPTH} events deep, and hold "
            f"{MAX_PER_CHAIN:,} in all. Check that no app gets back the events that it caused.",
        )
    if starts_chain:
        return {"run": context.run_id, "root": context.run_id, "depth": 0}
    return {"run": context.run_id, "root": root, "depth": parent["depth"] + 1}
