"""An executor on a loop of its own, so that the tests of one module share its snapshots."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import dedent, indent

import uvloop

from runner.model.bundles import MANIFEST, Bundle
from runner.model.manifest import Manifest
from runner.model.masking import Masker
from runner.sandbox.executor import Executor
from runner.sandbox.job import Job
from runner.sandbox.transcript import Transcript
from tests.rewinding import executor_for

CALL = "handler:handler"


def handler(body: str) -> str:
    """A module whose handler has this body, from line 2."""
    return "def handler(payload):\n" + indent(dedent(body).strip("\n"), "    ") + "\n"


async def job_for(
    executor: Executor, code: str | dict[str, str], call=CALL, needs=None, packages=None, **options
) -> Job:
    files = {"handler.py": code} if isinstance(code, str) else code
    program = await executor.compile(
        Bundle({MANIFEST: "", **files}, Manifest(name="app")).modules, [call], packages, needs
    )
    return Job(program, call, **{"timeout": 30, "memory": 256 << 20, **options})


class Bench:
    def __init__(self, runner: asyncio.Runner, executor: Executor) -> None:
        self.wait = runner.run
        self.executor = executor

    def job(self, code, **options) -> Job:
        return self.wait(job_for(self.executor, code, **options))

    def run(self, code, *, host=None, secrets=(), on_start=None, **options):
        job = self.job(code, **options)
        transcript = Transcript(Masker(secrets))
        return self.wait(self.executor.run(job, host, transcript, on_start))

    def call(self, body: str, /, **options):
        return self.run(handler(body), **options)

    def result(self, body: str, /, **options):
        outcome = self.call(body, **options)
        assert outcome.error is None, outcome.error.traceback or outcome.error
        return outcome.result


@contextmanager
def bench(way="forked", **options) -> Iterator[Bench]:
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        executor = executor_for(way)(**options)
        try:
            yield Bench(runner, executor)
        finally:
            runner.run(executor.close())


class Paused:
    """A host that holds a run at its first call, until told to let it go on."""

    def __init__(self) -> None:
        self.reached = asyncio.Event()
        self.resume = asyncio.Event()
        self.arguments = {}

    async def answer(self, call, arguments, attachment) -> None:
        self.arguments = arguments
        self.reached.set()
        await self.resume.wait()


async def gone(pid: int) -> bool:
    """Whether the process ends, and is reaped, in good time."""
    for _ in range(2000):
        if not os.path.exists(f"/proc/{pid}"):
            return True
        await asyncio.sleep(0.005)
    return False
