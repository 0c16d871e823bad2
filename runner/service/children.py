"""Starts the further worker processes of one machine, and keeps them running."""

import asyncio
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from runner.clock import SYSTEM_CLOCK
from runner.guest.kernel import die_with_parent
from runner.settings import Settings

log = logging.getLogger(__name__)


def _spawn(settings: Settings, worker_id: str) -> subprocess.Popen[bytes]:
    parent = os.getpid()
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "runner.service.child"],
        stdin=subprocess.PIPE,
        process_group=0,
        preexec_fn=lambda: die_with_parent(parent),
    )
    assert child.stdin is not None
    with child.stdin:  # not in the environment, since the settings hold credentials
        pickle.dump((settings, worker_id), child.stdin)
    return child


@asynccontextmanager
async def worker_processes(settings: Settings, worker_ids: list[str]) -> AsyncIterator[None]:
    children = {worker_id: _spawn(settings, worker_id) for worker_id in worker_ids}

    async def keep_alive() -> None:
        while children:
            await asyncio.sleep(SYSTEM_CLOCK.until_pulse(1))
            for worker_id, child in children.items():
                if child.poll() is not None:
                    log.error("A worker process stopped. Starting it again.")
                    children[worker_id] = _spawn(settings, worker_id)

    watch = asyncio.create_task(keep_alive())
    try:
        yield
    finally:
        watch.cancel()
        for child in children.values():
            child.terminate()
        for child in children.values():
            await asyncio.to_thread(child.wait)
