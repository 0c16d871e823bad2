"""`runner.Sandbox`: the sandbox as a library, with no NATS."""

import os
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from runner.errors import InvalidInput
from runner.model.events import PLATFORM, Event
from runner.model.names import new_id
from runner.model.outcome import Outcome
from runner.model.text import dumps, loads
from runner.runtime.context import Services
from runner.runtime.memory import in_memory
from runner.runtime.network.transport import PooledTransport
from runner.runtime.standalone.permissions import Policy
from runner.runtime.standalone.snippets import HANDLER, SCRIPT, Snippet, Snippets
from runner.runtime.toolbox import Offered, collect
from runner.sandbox import folders
from runner.sandbox.executor import Executor
from runner.sandbox.job import Files
from runner.sandbox.layers import missing_layers_warning
from runner.store.collections import STEPS
from runner.store.table import MemoryTable
from runner.telemetry.context import correlation, current_correlation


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
        self._snippets = Snippets(self._executor)
        self._scratch: str | None = None

    async def __aenter__(self) -> Self:
        if warning := missing_layers_warning():
            warnings.warn(warning, RuntimeWarning, stacklevel=2)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._executor.snapshots.close()
        while self._transports:
            _, transport = self._transports.popitem()
            await transport.close()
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
        return await self._with_folders(code, HANDLER, body, values, secrets)

    async def run_script(self, code: str, *, secrets: Iterable[str] = ()) -> Outcome:
        """Run the code from top to bottom."""
        return await self._with_folders(code, SCRIPT, b"", {}, secrets)

    async def _with_folders(
        self, code: str, call: str, body: bytes, iparams: Mapping[str, Any], secrets: Iterable[str]
    ) -> Outcome:
        policy = self.policy
        secrets = [secrets] if isinstance(secrets, str) else list(secrets)
        with (
            correlation(current_correlation.get()) as correlation_id,
            self._folder(policy) as files,
        ):
            event = Event(
                tenant="local",
                type="test",
                source=PLATFORM,
                id=new_id("evt"),
                correlation_id=correlation_id,
                body=body,
            )
            if event.unreadable():
                event.content_type = "application/octet-stream"
            snippet = Snippet(code, call, event, iparams, secrets, files)
            outcome = await self._snippets.run(snippet, policy, self._services_for(policy))
            if files is not None and policy.output_folder:
                outcome.files = _read_files(os.path.join(files.folder, "output"), files.limit)
            return outcome

    @contextmanager
    def _folder(self, policy: Policy) -> Iterator[Files | None]:
        """A temporary working folder with the mounts and `output/`, if the policy has either."""
        mounts = dict(policy.mounts)
        if policy.input_folder:
            mounts["input"] = policy.input_folder
        if not mounts and not policy.output_folder:
            yield None
            return
        for name, path in mounts.items():
            name_is_taken = name == "output" and policy.output_folder
            if not path.exists() or name_is_taken:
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
                output = os.path.join(folder, "output")
                os.mkdir(output)
                grants += ((output, "write"),)
            shared = ((self._scratch, "write"), *reads)
            yield Files(folder, grants, shared, policy.output_size)

    def _services_for(self, policy: Policy) -> Services:
        private = policy.allow_private_networks
        transport = self._transports.setdefault(private, PooledTransport(private))
        return replace(self._services, transport=transport, steps=MemoryTable(STEPS))


def _as_json(value: object, name: str) -> bytes:
    try:
        return dumps(value)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"`{name}` must be JSON values: {error}.") from None


def _read_files(folder: str, limit: int) -> dict[str, bytes]:
    """The folder's files by relative path, for as long as their total size is within `limit`."""
    files = {}
    total = 0
    for name, status in folders.regular_files(folder).items():
        total += status.st_size
        if total <= limit:
            files[name] = Path(folder, name).read_bytes()
    return files
