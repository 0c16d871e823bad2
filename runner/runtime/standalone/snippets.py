"""Compiles and runs one text of code under a policy."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from runner.errors import CodeRefused
from runner.model.events import Event
from runner.model.masking import Masker
from runner.model.names import new_id
from runner.model.outcome import LogEntry, Outcome
from runner.runtime.context import Context, Services
from runner.runtime.host import RunHost
from runner.runtime.standalone.permissions import Policy
from runner.sandbox.allowlist import allowed_modules
from runner.sandbox.executor import Executor
from runner.sandbox.job import Files, Job, Packages, Program
from runner.sandbox.transcript import Transcript
from runner.telemetry.spans import span

_PROGRAMS_KEPT = 64

HANDLER, SCRIPT = "handler:handler", "script"


@dataclass
class Snippet:
    code: str
    call: str
    """HANDLER or SCRIPT."""
    event: Event
    iparams: Mapping[str, Any]
    secrets: Iterable[str]
    files: Files | None = None
    packages: Packages | None = None
    env: dict[str, str] | None = None
    watcher: Callable[[LogEntry], None] | None = None


class Snippets:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._programs: dict[Any, Program] = {}

    async def _compile(self, snippet: Snippet, policy: Policy) -> Program:
        code, call = snippet.code, snippet.call
        key = (code, call, policy.allow_modules, policy.deny_modules, snippet.packages)
        if key not in self._programs:
            executor = copy.copy(self._executor)
            if policy.allow_modules or policy.deny_modules:
                executor.allowed = allowed_modules(policy.allow_modules, policy.deny_modules)
            module = call.partition(":")[0]
            text = code.removeprefix("\ufeff").replace("\r\n", "\n")
            program = await executor.compile(
                {module: (f"{module}.py", text)}, [call], snippet.packages
            )
            if len(self._programs) >= _PROGRAMS_KEPT:
                del self._programs[next(iter(self._programs))]
            self._programs[key] = program
        return self._programs[key]

    async def run(self, snippet: Snippet, policy: Policy, services: Services) -> Outcome:
        """It may call every tool of `services`."""
        event, run_id, masker = snippet.event, new_id("run"), Masker(snippet.secrets)
        context = Context(
            services,
            event,
            "sandbox",
            "local",
            run_id,
            dict(snippet.iparams),
            policy.network,
            tuple(services.tools),
            Transcript(masker, snippet.watcher),
            has_manifest=False,
        )
        with span("execute") as execution:
            try:
                job = Job(
                    await self._compile(snippet, policy),
                    snippet.call,
                    policy.timeout,
                    policy.memory,
                    policy.cpu,
                    event.body,
                    event.content_type,
                    context.iparams,
                    event.meta(run_id, 1),
                    env=snippet.env,
                    files=snippet.files,
                    limits_at="",
                )
                outcome = await self._executor.run(job, RunHost(context), context.transcript)
            except CodeRefused as refused:
                outcome = Outcome.failure(refused.details["kind"], masker.text(refused.message))
            if (error := outcome.error) is not None:
                execution.fail(error.kind, error.message)
                if snippet.call == SCRIPT and not error.message.startswith("SystemExit"):
                    outcome.stderr += error.traceback or f"{error.message}\n"
        outcome.correlation_id = event.correlation_id
        return outcome
