"""The one way to compile and run untrusted code. Workers, the CLI and the library all use it."""

import copy
import math
import secrets
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from runner import __version__
from runner.errors import CodeRefused, SetupError
from runner.guest.messages import CompileArguments, CompileReport, CompileTask
from runner.model.masking import Masker
from runner.model.names import digest
from runner.model.outcome import Outcome
from runner.model.units import show_size
from runner.sandbox.allowlist import DEFAULT_MODULES, extended_modules, preloaded
from runner.sandbox.fork import Fork
from runner.sandbox.job import AppNeeds, Host, Job, Packages, Program
from runner.sandbox.layers import rewinding_problem, start_advice
from runner.sandbox.pool import SnapshotPool
from runner.sandbox.recipe import Recipe
from runner.sandbox.reuse import RewinderPool
from runner.sandbox.supervisor import Supervisor
from runner.sandbox.transcript import Transcript

MAX_SOURCE = 4 << 20
_COMPILER = "runner.sandbox.language"
_COMPILE_SECONDS = 30
_COMPILE_MEMORY = 1 << 30
_MAX_HASH_SEED = 2**32 - 1
_FORK_TRIES = 3
"""A snapshot that has just died gives a fork that never begins, so another is tried."""


class Executor:
    """Compiles apps and runs their jobs, each in a fresh fork of a snapshot, or in a rewound one.

    With `guarded` off there is no language layer, which is how the kernel layer is tested. `denied`
    are the modules that the operator has taken off the allow-list. Processes are reused only if
    it is given the number of `cores` that they share.
    """

    def __init__(
        self,
        allowed: frozenset[str] = DEFAULT_MODULES,
        *,
        denied: Iterable[str] = (),
        hash_seed: int | None = None,
        idle_seconds: float = 600,
        guarded: bool = True,
        snapshot_memory: float = math.inf,
        cores: int = 0,
    ) -> None:
        self.allowed = allowed
        self._denied = frozenset(denied)
        if hash_seed is None:
            hash_seed = 1 + secrets.randbelow(_MAX_HASH_SEED)  # 0 would turn randomisation off
        self.hash_seed = hash_seed
        self.snapshots = SnapshotPool(idle_seconds, snapshot_memory)
        self.rewinders = RewinderPool(self.snapshots, cores)
        self._reuses = cores > 0 and rewinding_problem() is None
        self._guarded = guarded
        self._compiler = Recipe(
            modules=frozenset({_COMPILER}),
            installed=frozenset({"RestrictedPython"}),
            allowed=frozenset(),
            hash_seed=self.hash_seed,
        )

    async def __aenter__(self) -> "Executor":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self.rewinders.close()
        await self.snapshots.close()

    def allowing(self, allowed: frozenset[str]) -> "Executor":
        """An executor with another allow-list, which shares this one's snapshots."""
        other = copy.copy(self)
        other.allowed = allowed
        return other

    @property
    def code_tag(self) -> str:
        """Code that was compiled under another tag must be compiled again."""
        return digest(__version__, sys.version, sorted(self.allowed), self._guarded)

    def _allowed_for(self, packages: Packages | None, needs: AppNeeds | None) -> frozenset[str]:
        allowed = self.allowed
        if needs is not None and needs.extended:
            allowed = extended_modules(allowed, self._denied)
        return allowed | packages.modules if packages else allowed

    def program(
        self,
        code: bytes,
        imports: Iterable[str],
        packages: Packages | None,
        needs: AppNeeds | None = None,
    ) -> Program:
        """Pair compiled code with the recipe of the snapshot that its imports call for."""
        imports = tuple(imports)
        bundled = packages.modules if packages else frozenset()
        top_level = {name.partition(".")[0] for name in imports}
        third_party = top_level - sys.stdlib_module_names - {"runner"}
        modules = preloaded(imports) | third_party | _submodules(imports, packages)
        preloaded_packages = modules & {"pydantic", "httpx", "requests"}
        installed = (third_party | preloaded_packages) - bundled
        recipe = Recipe(
            modules=modules,
            installed=frozenset(installed),
            allowed=self._allowed_for(packages, needs),
            hash_seed=self.hash_seed,
            packages=packages.folder if packages else None,
            is_app=needs is not None,
        )
        if needs is not None:
            # An app that can have no use for a scratch folder is spared the cost of one.
            asks = needs.opens_files or needs.raw_connections
            has_more_modules = bool(top_level - DEFAULT_MODULES - {"runner"})
            recipe = replace(recipe, has_scratch=asks or has_more_modules or packages is not None)
        return Program(code, imports, recipe, needs)

    async def compile(
        self,
        modules: Mapping[str, tuple[str, str]],
        calls: Iterable[str] = (),
        packages: Packages | None = None,
        needs: AppNeeds | None = None,
    ) -> Program:
        """Compile an app in a sandbox. Raises CodeRefused, naming each fault's file and line."""
        if sum(len(text) for _, text in modules.values()) > MAX_SOURCE:
            message = f"The code is over the limit of {show_size(MAX_SOURCE)}."
            raise CodeRefused(message, kind="syntax", faults=[message])
        compiler = Program(code=b"", imports=(), recipe=self._compiler)
        job = Job(compiler, call="", timeout=_COMPILE_SECONDS, memory=_COMPILE_MEMORY)
        arguments: CompileArguments = {
            "modules": dict(modules),
            "calls": list(calls),
            "allowed": self._allowed_for(packages, needs),
            "guarded": self._guarded,
        }
        task: CompileTask = {"task": (_COMPILER, "compile_app"), "arguments": arguments}
        supervisor, outcome = await self._run(job, None, Transcript(Masker()), None, task)
        if outcome.error is not None and not supervisor.began:
            raise SetupError(f"The compiler's sandbox did not start. {start_advice()}")
        if outcome.error is not None:
            message = f"The code could not be compiled. {outcome.error.message}"
            raise CodeRefused(message, kind="syntax", faults=[message])
        report: CompileReport = outcome.result
        if report["faults"]:
            raise _refusal(report)
        return self.program(supervisor.attachment, report["imports"], packages, needs)

    async def run(
        self,
        job: Job,
        host: Host | None = None,
        transcript: Transcript | None = None,
        on_start: Callable[[Supervisor], None] | None = None,
    ) -> Outcome:
        """One attempt, in a fresh state. Cancelling this kills it."""
        try:
            _, outcome = await self._run(job, host, transcript or Transcript(Masker()), on_start)
        except (SetupError, OSError) as error:
            return Outcome.failure("internal", str(error))
        return outcome

    async def _run(
        self,
        job: Job,
        host: Host | None,
        transcript: Transcript,
        on_start: Callable[[Supervisor], None] | None,
        task: CompileTask | None = None,
    ) -> tuple[Supervisor, Outcome]:
        for _ in range(_FORK_TRIES):
            supervisor = Supervisor(job, host, transcript)
            if on_start is not None:
                on_start(supervisor)
            if self._reuses and job.owner is not None:
                outcome = await self._run_for_owner(job, supervisor)
            else:
                outcome = await supervisor.run(await self._fork(job), task)
            if supervisor.began or outcome.error is None or outcome.error.kind != "internal":
                break
        return supervisor, outcome

    async def _fork(self, job: Job) -> Fork:
        recipe = job.program.recipe
        if job.files is not None:
            recipe = replace(recipe, grants=job.files.shared)
        return await self.snapshots.fork(recipe)

    async def _run_for_owner(self, job: Job, supervisor: Supervisor) -> Outcome:
        rewinder = await self.rewinders.acquire(job)
        outcome = None
        try:
            if rewinder and rewinder.import_effects and job.import_heir:
                job.import_heir.inherit(rewinder.import_effects)
            outcome = await supervisor.run(rewinder or await self._fork(job))
            outcome.was_rewound = rewinder is not None and rewinder.attempts > 1
            return outcome
        finally:
            self.rewinders.release(job, rewinder, outcome)


def _submodules(imports: Iterable[str], packages: Packages | None) -> set[str]:
    """Those of the imports that are modules inside the app's packages, and not names in one."""
    if packages is None:
        return set()
    paths = {name: Path(packages.folder, *name.split(".")) for name in imports if "." in name}
    return {
        name
        for name, path in paths.items()
        if path.name != "__main__" and (path.is_dir() or path.with_suffix(".py").is_file())
    }


def _refusal(report: CompileReport) -> CodeRefused:
    faults = [f"{file}, line {line}: {message}" for _, file, line, message in report["faults"]]
    kinds = {kind for kind, *_ in report["faults"]}
    kind = "syntax" if "syntax" in kinds else "security"
    return CodeRefused("\n".join(faults), kind=kind, faults=faults)
