"""`runner.Sandbox`: the sandbox as a library, with no NATS."""

import copy
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, IPvAnyNetwork

from runner.capabilities.context import Context, Services
from runner.capabilities.host import RunHost
from runner.capabilities.memory import in_memory
from runner.capabilities.tools import Offered, collect
from runner.capabilities.transport import PooledTransport
from runner.errors import CodeRefused, InvalidInput
from runner.model.base import Input
from runner.model.events import PLATFORM, Event
from runner.model.masking import Masker
from runner.model.names import new_id
from runner.model.network import NetworkRule
from runner.model.outcome import LogEntry, Outcome
from runner.model.text import dumps, loads
from runner.model.units import Duration, Size
from runner.sandbox import folders
from runner.sandbox.allowlist import allowed_modules
from runner.sandbox.executor import Executor
from runner.sandbox.job import Files, Job, Packages, Program
from runner.sandbox.layers import missing_layers_warning
from runner.sandbox.transcript import Transcript
from runner.store.table import MemoryTable
from runner.telemetry.context import correlation, current_correlation
from runner.telemetry.spans import span

_PROGRAMS_KEPT = 64
_HostOrRule = Annotated[
    NetworkRule, BeforeValidator(lambda each: {"host": each} if isinstance(each, str) else each)
]


class Policy(Input):
    """What code in a Sandbox may do. Durations take seconds or "20s"; sizes, bytes or "64MiB"."""

    timeout: Duration = 20.0
    cpu: Duration | None = None
    memory: Size = 256 << 20
    allow_modules: tuple[str, ...] = ()
    deny_modules: tuple[str, ...] = ()
    network: tuple[_HostOrRule, ...] = ()
    """Hosts, or tables as under [[network]]."""
    allow_private_networks: tuple[IPvAnyNetwork, ...] = ()
    mounts: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], Path] = {}
    """Read-only files or folders, by the name that the code opens them under."""
    input_folder: Path | None = None
    """Read-only, as `input/`."""
    output_folder: bool = False
    """A temporary `output/`, whose files come back in `outcome.files`."""
    output_size: Size = 64 << 20


@dataclass
class Extras:
    """What the workbench adds to a run."""

    files: Files | None = None
    packages: Packages | None = None
    env: dict[str, str] | None = None
    tools: tuple[str, ...] | None = None
    watcher: Callable[[LogEntry], None] | None = None


class Sandbox:
    """Runs untrusted code, each time in a fresh, confined process.

    `tools` is a module whose functions carry `@runner.tool`, or a list or dict of functions.
    Assign to `policy` at any time: a run keeps the policy that it started with.
    """

    def __init__(self, policy: Policy | None = None, tools: Offered = ()) -> None:
        self.policy = policy or Policy()
        self._executor = Executor()
        self._services = in_memory(PooledTransport(), collect(tools))
        self._transports: dict[Any, PooledTransport] = {}
        self._programs: dict[Any, Program] = {}
        self._scratch: str | None = None

    async def __aenter__(self) -> Self:
        if warning := missing_layers_warning():
            warnings.warn(warning, RuntimeWarning, stacklevel=2)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._executor.snapshots.close()
        while self._transports:
            await self._transports.popitem()[1].close()
        if self._scratch is not None:
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch = None

    async def execute(
        self,
        code: str,
        *,
        event: Any = None,
        iparams: Mapping[str, Any] | None = None,
        secrets: Iterable[str] = (),
    ) -> Outcome:
        """Call `handler(payload)`. `event` is JSON values or bytes; `secrets` are masked."""
        body = event if isinstance(event, bytes) else _as_json(event, "event")
        values = loads(_as_json(dict(iparams or {}), "iparams"))
        return await self._with_folders(code, "handler:handler", body, values, secrets)

    async def run_script(self, code: str, *, secrets: Iterable[str] = ()) -> Outcome:
        """Run the code from top to bottom."""
        return await self._with_folders(code, "script", b"", {}, secrets)

    async def _with_folders(
        self, code: str, call: str, body: bytes, iparams: Mapping[str, Any], secrets: Iterable[str]
    ) -> Outcome:
        policy, secrets = self.policy, [secrets] if isinstance(secrets, str) else secrets
        with correlation(current_correlation.get()) as id, self._folder(policy) as files:
            event = Event("local", "test", PLATFORM, new_id("evt"), id, body)
            if event.unreadable():
                event.content_type = "application/octet-stream"
            outcome = await self._run(policy, code, call, event, iparams, secrets, Extras(files))
            if files is not None and policy.output_folder:
                outcome.files = _read_files(os.path.join(files.folder, "output"), files.limit)
            return outcome

    @contextmanager
    def _folder(self, policy: Policy) -> Iterator[Files | None]:
        mounts = policy.mounts | ({"input": policy.input_folder} if policy.input_folder else {})
        if not mounts and not policy.output_folder:
            yield None
            return
        for name, path in mounts.items():
            if not path.exists() or (name == "output" and policy.output_folder):
                raise InvalidInput(
                    f"The mount {name!r} needs a path that exists, and its own name."
                )
        self._scratch = self._scratch or tempfile.mkdtemp(prefix="hookrunner-")
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            reads = tuple((str(path.resolve()), "read") for path in mounts.values())
            grants = ((folder, "list"), *reads)
            for name, path in mounts.items():
                os.symlink(path.resolve(), os.path.join(folder, name))
            if policy.output_folder:
                os.mkdir(output := os.path.join(folder, "output"))
                grants += ((output, "write"),)
            yield Files(folder, grants, ((self._scratch, "write"), *reads), policy.output_size)

    async def _compile(self, policy: Policy, code: str, call: str, extras: Extras) -> Program:
        key = (code, call, policy.allow_modules, policy.deny_modules, extras.packages)
        if key not in self._programs:
            executor = copy.copy(self._executor)
            if policy.allow_modules or policy.deny_modules:
                executor.allowed = allowed_modules(policy.allow_modules, policy.deny_modules)
            module = call.partition(":")[0]
            text = code.removeprefix("\ufeff").replace("\r\n", "\n")
            program = await executor.compile(
                {module: (f"{module}.py", text)}, [call], extras.packages
            )
            if len(self._programs) >= _PROGRAMS_KEPT:
                del self._programs[next(iter(self._programs))]
            self._programs[key] = program
        return self._programs[key]

    def _services_for(self, policy: Policy) -> Services:
        private = policy.allow_private_networks
        transport = self._transports.setdefault(private, PooledTransport(private))
        return replace(self._services, transport=transport, steps=MemoryTable())

    async def _run(
        self,
        policy: Policy,
        code: str,
        call: str,
        event: Event,
        iparams: Mapping[str, Any],
        secrets: Iterable[str],
        extras: Extras,
    ) -> Outcome:
        masker, run_id, values = Masker(secrets), new_id("run"), loads(dumps(dict(iparams)))
        transcript = Transcript(masker, extras.watcher)
        services = self._services_for(policy)
        tools = tuple(services.tools) if extras.tools is None else extras.tools
        context = Context(
            services, event, "sandbox", "local", run_id, values, policy.network, tools, transcript
        )
        context.has_manifest = False
        with span("execute") as execution:
            try:
                job = Job(
                    await self._compile(policy, code, call, extras),
                    call,
                    policy.timeout,
                    policy.memory,
                    policy.cpu,
                    event.body,
                    event.content_type,
                    values,
                    event.meta(run_id, 1),
                    env=extras.env,
                    files=extras.files,
                )
                outcome = await self._executor.run(job, RunHost(context), transcript)
            except CodeRefused as refused:
                outcome = Outcome.failure(refused.details["kind"], masker.text(refused.message))
            if outcome.error is not None:
                execution.fail(outcome.error.kind, outcome.error.message)
                if ":" not in call and not outcome.error.message.startswith("SystemExit"):
                    outcome.stderr += outcome.error.traceback or f"{outcome.error.message}\n"
        outcome.correlation_id = event.correlation_id
        return outcome


def _as_json(value: object, name: str) -> bytes:
    try:
        return dumps(value)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"`{name}` must be JSON values: {error}.") from None


def _read_files(folder: str, limit: int) -> dict[str, bytes]:
    files = {}
    for name, status in folders.regular_files(folder).items():
        limit -= status.st_size
        if limit >= 0:
            files[name] = Path(folder, name).read_bytes()
    return files
