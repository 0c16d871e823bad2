"""Starts the further worker processes of one machine, and keeps them running."""

import asyncio
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from runner.guest.kernel import die_with_parent
from runner.pulse import until_pulse
from runner.settings import Settings

log = logging.getLogger(__name__)


def _spawn(settings: Settings, seat: str) -> subprocess.Popen[bytes]:
    parent = os.getpid()
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "runner.service.child"],
        stdin=subprocess.PIPE,
        process_group=0,
        preexec_fn=lambda: die_with_parent(parent),
    )
    assert child.stdin is not None
    with child.stdin:  # not in the environment, since the settings hold credentials
        pickle.dump((settings, seat), child.stdin)
    return child


@asynccontextmanager
async def worker_processes(settings: Settings, seats: list[str]) -> AsyncIterator[None]:
    children = {seat: _spawn(settings, seat) for seat in seats}

    async def keep_alive() -> None:
        while children:
            await asyncio.sleep(until_pulse(1))
            for seat, child in children.items():
                if child.poll() is not None:
                    log.error("A worker process stopped. Starting it again.")
                    children[seat] = _spawn(settings, seat)

    watch = asyncio.create_task(keep_alive())
    try:
        yield
    finally:
        watch.cancel()
        for child in children.values():
            child.terminate()
        for child in children.values():
            await asyncio.to_thread(child.wait)
