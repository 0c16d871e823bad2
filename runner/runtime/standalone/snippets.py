"""Compiles and runs one text of code under a policy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from runner.errors import CodeRefused
from runner.model.events import Event
from runner.model.manifest import Limits, Manifest, Subscription
from runner.model.masking import Masker
from runner.model.names import new_id
from runner.model.outcome import LogEntry, Outcome
from runner.runtime.attempt import AttemptParts, Code, make_attempt
from runner.runtime.context import Services
from runner.runtime.iparams import Iparams
from runner.runtime.standalone.permissions import Policy
from runner.sandbox.allowlist import allowed_modules
from runner.sandbox.executor import Executor
from runner.sandbox.job import Files, Packages, Program
from runner.telemetry.spans import span

_PROGRAMS_KEPT = 64

HANDLER = "handler:handler"
SCRIPT = "script"


@dataclass
class Snippet:
    """One text of code that belongs to no app, and what it is given."""

    code: str
    call: str
    """HANDLER or SCRIPT."""
    event: Event
    iparams: Mapping[str, Any]
    secrets: list[str]
    files: Files | None = None
    packages: Packages | None = None
    env: dict[str, str] | None = None
    watcher: Callable[[LogEntry], None] | None = None


def _manifest(call: str, policy: Policy, tools: list[str]) -> Manifest:
    """The policy as the manifest of an app that takes every event."""
    return Manifest.model_construct(
        name="sandbox",
        on=[Subscription.model_construct(call=call, sources=["*", "app:*"])],
        network=list(policy.network),
        tools=tools,
        limits=Limits.model_construct(timeout=policy.timeout, cpu=policy.cpu, memory=policy.memory),
    )


class Snippets:
    """Runs snippets, and keeps the last few compiled."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._programs: dict[Any, Program] = {}

    async def run(self, snippet: Snippet, policy: Policy, services: Services) -> Outcome:
        """Runs the snippet once. It may call every tool of `services`."""
        manifest = _manifest(snippet.call, policy, list(services.tools))
        parts = AttemptParts(
            code=Code(manifest, partial(self._program, snippet, policy), is_snippet=True),
            event=snippet.event,
            iparams=Iparams(dict(snippet.iparams), secrets=snippet.secrets),
            services=services,
            run_id=new_id("run"),
            watcher=snippet.watcher,
            files=snippet.files,
            env=snippet.env,
        )
        with span("execute") as execution:
            outcome = await make_attempt(parts, self._executor.run)
            error = outcome.error
            if error is not None:
                execution.fail(error.kind, error.message)
                if snippet.call == SCRIPT and not error.message.startswith("SystemExit"):
                    outcome.stderr += error.traceback or f"{error.message}\n"
        outcome.correlation_id = snippet.event.correlation_id
        return outcome

    async def _program(self, snippet: Snippet, policy: Policy) -> Program:
        modules = (policy.allow_modules, policy.deny_modules)
        key = (snippet.code, snippet.call, modules, snippet.packages)
        if key not in self._programs:
            program = await self._compile(snippet, policy)
            if len(self._programs) >= _PROGRAMS_KEPT:
                oldest = next(iter(self._programs))
                del self._programs[oldest]
            self._programs[key] = program
        return self._programs[key]

    async def _compile(self, snippet: Snippet, policy: Policy) -> Program:
        executor = self._executor
        if policy.allow_modules or policy.deny_modules:
            executor = executor.allowing(allowed_modules(policy.allow_modules, policy.deny_modules))
        module = snippet.call.partition(":")[0]
        text = snippet.code.removeprefix("\ufeff").replace("\r\n", "\n")
        try:
            return await executor.compile(
                {module: (f"{module}.py", text)}, [snippet.call], snippet.packages
            )
        except CodeRefused as refused:  # the caller may have written a secret into the code
            message = Masker(snippet.secrets).text(refused.message)
            raise CodeRefused(message, kind=refused.details["kind"]) from None
