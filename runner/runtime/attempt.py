"""The one way to prepare an attempt, check it and execute it.

The worker, a local run, playback and a snippet differ only in the parts that they pass in.
"""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from runner.errors import BudgetExceeded, CodeRefused
from runner.guest.body import MULTIPART, media_type
from runner.model.events import Event
from runner.model.manifest import Manifest
from runner.model.masking import Masker
from runner.model.outcome import LogEntry, Outcome
from runner.model.runs import TERMINATED, Lane
from runner.model.waits import Wait
from runner.runtime.accounts.credentials import Credentials
from runner.runtime.accounts.supplies import NO_SUPPLIES, Supplies
from runner.runtime.capabilities import rules
from runner.runtime.context import LOCAL, Context, Guard, Services
from runner.runtime.host import LiveHost
from runner.runtime.iparams import Iparams
from runner.sandbox.job import Files, Host, Interruption, Job, Program, Refusal
from runner.sandbox.transcript import Transcript

PARSED_FIRST = 1 << 20
"""A body up to this size is parsed before the handler starts, and a larger one on first use."""
_FOR_THE_CLOCK = frozenset({"ctypes", "datetime", "random"})

ENDINGS = (Interruption, Refusal, CodeRefused)
"""The errors that end an attempt in an ordinary way, outside its handler."""
Execute = Callable[[Job, Host, Transcript], Awaitable[Outcome]]


@dataclass(frozen=True, slots=True)
class Code:
    """What an attempt runs: a deployed version, an app on disk, or a snippet."""

    manifest: Manifest
    load_program: Callable[[], Awaitable[Program]]
    version: int | None = None
    """Its number, if it is deployed."""
    is_snippet: bool = False
    """A snippet gets its event unchecked, and no `execute_code` rule: the API has asked those."""


@dataclass(frozen=True, slots=True)
class Pins:
    """What playback holds to the values of the recorded attempt."""

    meta: dict[str, Any]
    seed: str
    hash_seed: int
    clock: float


@dataclass(slots=True)
class AttemptParts:
    """All that one attempt is made of."""

    code: Code
    event: Event
    iparams: Iparams
    services: Services
    run_id: str
    attempt: int = 1
    installation: str = LOCAL
    supplies: Supplies = NO_SUPPLIES
    make_host: Callable[[Context], Host] = LiveHost
    guard: Guard | None = None
    max_timeout: float = math.inf
    callers_timeout: float = math.inf
    max_memory: int = 1 << 62
    background: bool = False
    author_is_host: bool = False
    watcher: Callable[[LogEntry], None] | None = None
    files: Files | None = None
    env: dict[str, str] | None = None
    pins: Pins | None = None
    waits: int = 0
    resumed: Wait | None = None
    clock: float | None = None
    """For a test that has moved time on: the time that the handler sees."""
    owner: Lane | None = None
    """With this, the attempt may share a process with the installation's others."""


@dataclass(slots=True)
class Attempt:
    """An attempt that is ready for the sandbox."""

    code: Code
    context: Context
    job: Job
    host: Host

    async def check(self) -> None:
        """Ask the rules and the budgets. With neither, this asks the store nothing."""
        context = self.context
        governor = context.services.governor
        if governor.rules_text and not self.code.is_snippet:
            event = context.event
            about = {"event_type": event.type, "source": event.source, "version": self.code.version}
            await rules.enforce(context, "execute_code", about)
        try:
            await governor.check_budgets(context.budgets)
        except BudgetExceeded as error:
            raise Interruption("budget", error.message) from None

    async def execute(self, execute: Execute) -> Outcome:
        """`execute` is the `run` of `sandbox/executor.py`, unless a debugger takes its place."""
        return await execute(self.job, self.host, self.context.transcript)


async def make_attempt(parts: AttemptParts, execute: Execute) -> Outcome:
    """A whole attempt, for a caller that has nothing to do between the steps."""
    try:
        attempt = await prepare(parts)
        await attempt.check()
        return await attempt.execute(execute)
    except ENDINGS as ending:
        return outcome_of(ending)


def outcome_of(ending: Interruption | Refusal | CodeRefused) -> Outcome:
    if isinstance(ending, Interruption):
        return Outcome(error=ending.fault, wait=ending.wait, exit_code=1)
    kind = ending.kind if isinstance(ending, Refusal) else ending.details["kind"]
    return Outcome.failure(kind, ending.message)


async def prepare(parts: AttemptParts) -> Attempt:
    """Raises one of ENDINGS if the handler cannot be given this event."""
    call = _call_for(parts.code, parts.event)
    if faults := parts.iparams.faults:
        advice = [] if parts.code.version is None else ["Update the installation."]
        raise Interruption("iparams", " ".join([*faults, *advice]))
    job = _job(parts, await parts.code.load_program(), call)
    context = _context(parts)
    job.excused_seconds = context.held_up.seconds
    if parts.iparams.withheld or parts.iparams.once_withheld or parts.code.manifest.adds_to_calls:
        _keep_credentials(parts, context, job)
    host = parts.make_host(context)
    if job.import_once and isinstance(host, LiveHost):
        job.import_heir = host
    return Attempt(parts.code, context, job, host)


def _keep_credentials(parts: AttemptParts, context: Context, job: Job) -> None:
    """The host adds them to the attempt's calls, and masks them in all that the handler gets."""
    masker = context.transcript.masker
    credentials = Credentials(
        context.transport, parts.code.manifest, parts.iparams, parts.supplies, masker
    )
    context.transport = credentials
    context.without_credentials = credentials.masked
    job.body = credentials.masked(job.body)
    job.meta = credentials.withheld.value(job.meta)


def _call_for(code: Code, event: Event) -> str:
    subscription = code.manifest.subscription_for(event)
    # An unreadable body passes every `match`, and the sandbox parses a multipart one late.
    has_match = subscription is not None and subscription.match
    problem = (
        event.unreadable() if has_match and media_type(event.content_type) == MULTIPART else None
    )
    event.forget_parsed()  # the sandbox parses its own copy, and a parsed body is large
    if problem:
        raise Interruption("event", problem)
    if subscription is None:
        if code.version is None:
            raise Interruption(TERMINATED, "This version does not take the event.")
        raise Interruption(TERMINATED, f"Version {code.version} does not take this event.")
    if not code.is_snippet and (problem := event.too_deep()):
        raise Interruption("event", problem)
    return subscription.call


def _context(parts: AttemptParts) -> Context:
    manifest = parts.code.manifest
    services = parts.services
    masker = Masker([*parts.iparams.secrets, *parts.supplies.secrets.values()])
    return Context(
        services=services,
        event=parts.event,
        app=manifest.name,
        installation=parts.installation,
        run_id=parts.run_id,
        iparams=parts.iparams.values,
        network=manifest.network,
        tools=manifest.tools,
        budgets=services.governor.attached(parts.event.tenant, manifest.name),
        transcript=Transcript(masker, parts.watcher, services.clock),
        guard=parts.guard or Guard(),
        transport=services.transport,
        manifest=None if parts.code.is_snippet else manifest,
        waits=parts.waits,
        resumed=parts.resumed,
        author_is_host=parts.author_is_host,
    )


def _job(parts: AttemptParts, program: Program, call: str) -> Job:
    event = parts.event
    limits = parts.code.manifest.limits
    is_app = not parts.code.is_snippet
    own_timeout = min(limits.timeout, parts.max_timeout)
    job = Job(
        program=program,
        call=call,
        timeout=min(own_timeout, parts.callers_timeout),
        is_callers_timeout=parts.callers_timeout < own_timeout,
        memory=min(limits.memory, parts.max_memory),
        cpu=limits.cpu,
        body=event.body,
        content_type=event.content_type,
        iparams=parts.iparams.values,
        meta=event.meta(parts.run_id, parts.attempt),
        secrets=parts.supplies.secrets,
        connections=parts.supplies.accounts,
        env=parts.env,
        background=parts.background,
        clock=parts.clock,
        files=parts.files,
        parse_first=is_app and len(event.body) <= PARSED_FIRST,
        owner=parts.owner,
        import_once=parts.code.manifest.import_once,
        limits_at="limits." if is_app else "",
    )
    return job if parts.pins is None else _pinned(job, parts.pins)


def _pinned(job: Job, pins: Pins) -> Job:
    # The snapshot loads what pinning the clock takes, or every fork would have to.
    modules = job.program.recipe.modules | _FOR_THE_CLOCK
    recipe = replace(job.program.recipe, hash_seed=pins.hash_seed, modules=modules)
    program = replace(job.program, recipe=recipe)
    return replace(job, program=program, meta=pins.meta, seed=pins.seed, clock=pins.clock)
