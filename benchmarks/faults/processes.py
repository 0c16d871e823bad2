"""Starts the service's processes, and starts again those that exit, as a supervisor would."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from runner.store.nats.wire import Wire
from tests.harness import ROOT, Server
from tests.store.direct import connected

PARTITIONS = 16
SECRET_KEYS = "k" * 32


def service(folder: Path, **settings: Any) -> Server:
    """A process of this checkout, whichever one is installed."""
    env = {"PYTHONPATH": str(ROOT)}
    return Server(folder, env=env, secret_keys=SECRET_KEYS, partitions=PARTITIONS, **settings)


def services(folder: Path, role: str, count: int, nats_url: str) -> list[Server]:
    return [service(folder / f"{role}{n}", role=role, nats_url=nats_url) for n in range(count)]


async def start(stack: AsyncExitStack, *servers: Server) -> None:
    for server in servers:
        await asyncio.to_thread(server.start)
        stack.callback(server.kill)


@asynccontextmanager
async def wire_to(nats_url: str) -> AsyncIterator[Wire]:
    async with connected(nats_url, max_reconnect_attempts=-1) as client:
        wire = Wire(client)
        await wire.open()
        yield wire


class Supervisor:
    def __init__(self, servers: list[Server]) -> None:
        self.exits = 0
        """How often a process has ended by itself."""
        self._locks = {server: asyncio.Lock() for server in servers}

    async def watch(self) -> None:
        await asyncio.gather(*map(self._watch, self._locks))

    async def _watch(self, server: Server) -> None:
        while True:
            await asyncio.sleep(1)
            async with self._locks[server]:
                if server.process.poll() is not None:
                    self.exits += 1
                    await self._start(server)

    async def _start(self, server: Server) -> None:
        server.kill()  # closes its clients
        with suppress(AssertionError):  # it has exited again, which `_watch` will see
            await asyncio.to_thread(server.start)

    def steady(self, server: Server) -> asyncio.Lock:
        """For a block that uses the process's clients, which a restart would close."""
        return self._locks[server]

    @asynccontextmanager
    async def hands_off(self, server: Server) -> AsyncIterator[None]:
        """For a block that kills the process. It is started again afterwards."""
        async with self._locks[server]:
            yield
            await self._start(server)

    async def restart_all(self) -> None:
        for server in self._locks:
            async with self.hands_off(server):
                server.kill()
