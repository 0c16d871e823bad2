"""`sleep` and `wait_for`. What each has settled is kept with the run's steps."""

import base64
from contextlib import aclosing
from dataclasses import replace
from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import AfterValidator, BeforeValidator, Field

from runner.guest.messages import AwaitedEvent
from runner.model.base import Input
from runner.model.events import MAX_LABEL, Event, check_path
from runner.model.manifest import MAX_DELAY, dotted, matches_any
from runner.model.names import digest
from runner.model.recordings import body_fields, body_of
from runner.model.text import dumps
from runner.model.waits import EVENT, TIME, Wait, fingerprint
from runner.runtime.capabilities import steps
from runner.runtime.capabilities.capability import Capability, PlayedCall
from runner.runtime.context import Context
from runner.sandbox.job import Interruption, Refusal, Suspension

MAX_WAITS = 10_000
"""That one attempt may begin. A handler that always waits again is a loop, and ends here."""
MAX_PASSED = 1000
"""That a handler may pass on its way from the top."""
MAX_PATHS = 10
_SHOWN = 200
_PART_BYTES = 256 << 10

Span = Annotated[float, Field(ge=0, le=MAX_DELAY)]


def _check_match(match: dict[str, Any]) -> dict[str, Any]:
    for path, value in match.items():
        check_path(path)
        if not isinstance(value, str | int | float):
            raise ValueError(f"give {path} text, a number or a boolean to be equal to")
    return dict(sorted(match.items()))


def _flattened(match: Any) -> Any:
    """An empty table stays, to be refused. Dropping it would leave a wait that takes any event."""
    return dotted(match, keep_empty=True)


def _check_type(type: str) -> str:
    if "*" in type:
        raise ValueError("give one type, and not a pattern")
    return type


class Sleeping(Input):
    name: str
    seconds: Span


class Awaiting(Input):
    name: str
    type: Annotated[str, Field(min_length=1, max_length=MAX_LABEL), AfterValidator(_check_type)]
    match: Annotated[
        dict[str, Any],
        Field(max_length=MAX_PATHS),
        BeforeValidator(_flattened),
        AfterValidator(_check_match),
    ]
    timeout: Span


class _Settled(TypedDict):
    """A wait's record. Once it has `parts`, the wait is over: with an event, or with none at 0."""

    until: float
    parts: NotRequired[int]
    content_type: NotRequired[str]


def _check_is_app(context: Context) -> None:
    if context.manifest is None:
        raise Refusal("security", "Only an app's handler can wait. Use time.sleep.")


def _shown(context: Context, text: str) -> str:
    return context.transcript.masker.text(text)[:_SHOWN]


async def _settled(context: Context, name: str) -> _Settled | None:
    context.count("waits", MAX_PASSED)
    found: _Settled | None = await steps.recall(context, "wait", name)
    return found


def _suspension(context: Context, wait: Wait) -> Interruption:
    if context.waits >= MAX_WAITS:
        message = f"This looks like a loop: a run may wait at most {MAX_WAITS:,} times."
        return Interruption("policy", message)
    return Suspension(wait, f"It waits at {wait.name!r}.")


class Sleep(Capability[Sleeping, None]):
    """It always stops the handler once, even for no time, which lets a long job go on afresh."""

    name = "sleep"
    request_type = Sleeping
    identified_by = ("name",)

    def check_declared(self, context: Context, request: Sleeping) -> None:
        _check_is_app(context)

    async def perform(self, context: Context, request: Sleeping, _: bytes) -> None:
        now = context.services.clock.now()
        settled = await _settled(context, request.name)
        if settled is None:
            settled = _Settled(until=now + request.seconds)
            await steps.remember(context, "wait", request.name, settled)
        elif settled["until"] <= now:
            return
        name = _shown(context, request.name)
        raise _suspension(context, Wait(TIME, until=settled["until"], name=name))

    def play(self, request: Sleeping, played: PlayedCall) -> None:
        played.answer(otherwise=None)


class WaitFor(Capability[Awaiting, AwaitedEvent | None]):
    """Looks through the events since the run's own, so that none is missed for coming early."""

    name = "wait_for"
    request_type = Awaiting
    identified_by = ("name", "type")

    def check_declared(self, context: Context, request: Awaiting) -> None:
        _check_is_app(context)
        assert context.manifest is not None
        if not matches_any(request.type, context.manifest.waits_for):
            raise Refusal(
                "security",
                f"The app may not wait for {request.type!r}. "
                f'Add it to app.toml: waits_for = ["{request.type}"].',
            )

    async def perform(self, context: Context, request: Awaiting, _: bytes) -> AwaitedEvent | None:
        settled = await _settled(context, request.name)
        if settled is None:
            settled = _Settled(until=context.services.clock.now() + request.timeout)
            await steps.remember(context, "wait", request.name, settled)
        if "parts" in settled:
            return await _recall_event(context, request.name, settled)
        # The time is read first, so that the search sees every event that came before the timeout.
        is_over = settled["until"] <= context.services.clock.now()
        newest = await context.services.awaited.newest_of(context.tenant)
        wait = _wait_of(context, request, settled["until"])
        event = await _claim_first(context, request.name, wait, newest.seq)
        if event is not None:
            event = replace(event, body=context.without_credentials(event.body))
        if event is None and not is_over:
            raise _suspension(context, wait._replace(after=newest.seq, after_time=newest.time))
        await _remember_event(context, request.name, settled, event)
        outcome = "timed out" if event is None else f"got {event.type}"
        about = {} if event is None else {"event_id": event.id}
        context.note("wait", f"wait {wait.name!r} {outcome}", 0, **about)
        return None if event is None else {"body": event.body, "content_type": event.content_type}

    def size_of(self, reply: AwaitedEvent | None) -> int:
        return len(reply["body"]) if reply else 0

    def recorded(self, reply: AwaitedEvent | None) -> Any:
        return reply and {"content_type": reply["content_type"], **body_fields(reply["body"])}

    def play(self, request: Awaiting, played: PlayedCall) -> AwaitedEvent | None:
        answer = played.answer()
        if answer is None:
            return None
        return {"body": body_of(answer), "content_type": answer.get("content_type", "")}


def _wait_of(context: Context, request: Awaiting, until: float) -> Wait:
    pairs = (f"{path} = {dumps(value).decode()}" for path, value in request.match.items())
    wait = Wait(
        EVENT,
        subject=request.type,
        until=until,
        after=context.event.first_seq,
        name=_shown(context, request.name),
        paths=tuple(request.match),
        values=fingerprint(request.match.values()),
        shown_match=_shown(context, ", ".join(pairs)),
    )
    resumed = context.resumed
    if resumed and resumed._replace(after=wait.after, after_time=None) == wait:
        return resumed  # which knows how far the search has got
    return wait


async def _claim_first(context: Context, name: str, wait: Wait, last: int) -> Event | None:
    """The first event that fits, and that no other wait of this run has taken."""
    assert context.manifest is not None
    one_at_a_time = context.services.steps.lock(context.steps_scope)
    matching = context.services.awaited.matching(context.tenant, wait, last)
    async with one_at_a_time, aclosing(matching) as events:
        async for event in events:
            if not context.manifest.may_await(event):
                continue
            identity = digest(event.seq, event.id)
            taken_by = await steps.recall(context, "awaited", identity)
            if taken_by is None:
                await steps.remember(context, "awaited", identity, name)
            if taken_by in (None, name):
                return event
    return None


async def _remember_event(
    context: Context, name: str, settled: _Settled, event: Event | None
) -> None:
    """The run keeps a copy, since it may wait again for longer than the event is kept."""
    starts = range(0, max(1, len(event.body)), _PART_BYTES) if event else range(0)
    for number, start in enumerate(starts):
        assert event is not None
        part = base64.b64encode(event.body[start : start + _PART_BYTES]).decode()
        await steps.remember(context, f"wait part {number}", name, part)
    content_type = event.content_type if event else ""
    over = _Settled(until=settled["until"], parts=len(starts), content_type=content_type)
    await steps.remember(context, "wait", name, over)


async def _recall_event(context: Context, name: str, settled: _Settled) -> AwaitedEvent | None:
    if not settled["parts"]:
        return None
    parts = [await steps.recall(context, f"wait part {n}", name) for n in range(settled["parts"])]
    return {"body": b"".join(map(base64.b64decode, parts)), "content_type": settled["content_type"]}
