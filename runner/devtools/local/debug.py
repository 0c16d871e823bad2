"""Runs an attempt in a plain interpreter, outside the sandbox, so that pdb can open on it."""

import asyncio
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from runner.model.bundles import Bundle
from runner.model.outcome import Outcome
from runner.sandbox.fork import Fork
from runner.sandbox.job import Host, Job
from runner.sandbox.supervisor import Supervisor
from runner.sandbox.transcript import Transcript

_BOOT = "import sys; from runner.guest.debugger import main; main(int(sys.argv[1]))"
_TIMEOUT = 86400
"""A day, so that the attempt does not time out while someone is in pdb."""


async def run_unconfined(
    job: Job, host: Host, transcript: Transcript, path: Path, bundle: Bundle
) -> Outcome:
    """Runs the job in a new interpreter. Its calls still go to `host`, so fixtures still work."""
    folder = path.resolve().parent if bundle.lone_file else path.resolve()
    modules = {name: (str(folder / file), text) for name, (file, text) in bundle.modules.items()}
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT, str(theirs.fileno())],
            env=os.environ | {"PYTHONHASHSEED": str(job.program.recipe.hash_seed), "TZ": "UTC0"},
            pass_fds=[theirs.fileno()],
            stdout=sys.stderr,  # standard output is for the result
        )
    try:
        recipe = replace(job.program.recipe, has_scratch=False)  # it has all of your files
        program = replace(job.program, recipe=recipe)
        unlimited = replace(job, program=program, timeout=_TIMEOUT, cpu=None)
        supervisor = Supervisor(unlimited, host, transcript)
        extra = {"modules": modules, "packages": recipe.packages, "folder_of_app": str(folder)}
        return await supervisor.run(Fork(ours, lambda _: None), extra)
    finally:
        process.kill()
        await asyncio.to_thread(process.wait)
