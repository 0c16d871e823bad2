"""The one way to compile and run untrusted code. Workers, the CLI and the library all use it."""

import copy
import secrets
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from runner import __version__
from runner.errors import CodeRefused, SetupError
from runner.guest.messages import CompileArguments, CompileReport, CompileTask
from runner.model.masking import Masker
from runner.model.names import digest
from runner.model.outcome import Outcome
from runner.model.units import show_size
from runner.sandbox.allowlist import DEFAULT_MODULES, preloaded
from runner.sandbox.job import Host, Job, Packages, Program
from runner.sandbox.pool import SnapshotPool
from runner.sandbox.recipe import Recipe
from runner.sandbox.supervisor import Supervisor
from runner.sandbox.transcript import Transcript

MAX_SOURCE = 4 << 20
_COMPILER = "runner.sandbox.language"


class Executor:
    """With `guarded` off there is no language layer, which is how the kernel layer is tested."""

    def __init__(
        self,
        allowed: frozenset[str] = DEFAULT_MODULES,
        *,
        hash_seed: int | None = None,
        idle_seconds: float = 600,
        guarded: bool = True,
    ) -> None:
        self.allowed = allowed
        self.hash_seed = secrets.randbelow(2**32 - 1) + 1 if hash_seed is None else hash_seed
        self.snapshots = SnapshotPool(idle_seconds)
        self._guarded = guarded
        self._compiler = Recipe(
            frozenset({_COMPILER}), frozenset({"RestrictedPython"}), frozenset(), self.hash_seed
        )

    async def __aenter__(self) -> "Executor":
        return self

    async def __aexit__(self, *_: object) -> None:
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

    def program(self, code: bytes, imports: Iterable[str], packages: Packages | None) -> Program:
        imports = tuple(imports)
        bundled = packages.modules if packages else frozenset()
        tops = {name.partition(".")[0] for name in imports}
        outside = tops - sys.stdlib_module_names - {"runner"}
        modules = preloaded(imports) | outside
        installed = (outside | (modules & {"pydantic", "httpx", "requests"})) - bundled
        recipe = Recipe(
            modules,
            frozenset(installed),
            self.allowed | bundled,
            self.hash_seed,
            packages.folder if packages else None,
        )
        return Program(code, imports, recipe)

    async def compile(
        self,
        modules: Mapping[str, tuple[str, str]],
        calls: Iterable[str] = (),
        packages: Packages | None = None,
    ) -> Program:
        """Raises CodeRefused, naming each fault's file and line."""
        if sum(len(text) for _, text in modules.values()) > MAX_SOURCE:
            message = f"The code is over the limit of {show_size(MAX_SOURCE)}."
            raise CodeRefused(message, kind="syntax", faults=[message])
        job = Job(Program(b"", (), self._compiler), "", timeout=30, memory=1 << 30)
        arguments: CompileArguments = {
            "modules": dict(modules),
            "calls": list(calls),
            "allowed": self.allowed | (packages.modules if packages else frozenset()),
            "guarded": self._guarded,
        }
        task: CompileTask = {"task": (_COMPILER, "compile_app"), "arguments": arguments}
        supervisor, outcome = await self._run(job, None, Transcript(Masker()), None, task)
        if outcome.error is not None and not supervisor.began:
            raise SetupError("The compiler's sandbox did not start. Run `hookrunner doctor`.")
        if outcome.error is not None:
            message = f"The code could not be compiled. {outcome.error.message}"
            raise CodeRefused(message, kind="syntax", faults=[message])
        report: CompileReport = outcome.result
        if found := report["faults"]:
            faults = [f"{file}, line {line}: {message}" for _, file, line, message in found]
            kind = "syntax" if any(each[0] == "syntax" for each in found) else "security"
            raise CodeRefused("\n".join(faults), kind=kind, faults=faults)
        return self.program(supervisor.attachment, report["imports"], packages)

    async def run(
        self,
        job: Job,
        host: Host | None = None,
        transcript: Transcript | None = None,
        on_start: Callable[[Supervisor], None] | None = None,
    ) -> Outcome:
        """One attempt, in a fresh fork. Cancelling this kills it."""
        try:
            return (await self._run(job, host, transcript or Transcript(Masker()), on_start))[1]
        except (SetupError, OSError) as error:
            return Outcome.failure("internal", str(error))

    async def _run(
        self,
        job: Job,
        host: Host | None,
        transcript: Transcript,
        on_start: Callable[[Supervisor], None] | None,
        task: CompileTask | None = None,
    ) -> tuple[Supervisor, Outcome]:
        recipe = job.program.recipe
        if job.files is not None:
            recipe = replace(recipe, grants=job.files.shared)
        for _ in range(3):  # a snapshot that has just died gives a fork that never begins
            supervisor = Supervisor(job, host, transcript)
            if on_start is not None:
                on_start(supervisor)
            outcome = await supervisor.run(await self.snapshots.fork(recipe), task)
            if supervisor.began or outcome.error is None or outcome.error.kind != "internal":
                break
        return supervisor, outcome
