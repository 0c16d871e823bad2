"""Starts the real service, with default settings but for a free port, in a temporary folder."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.timing import require
from benchmarks.traffic import Traffic, connect
from runner.service.folder import locked
from runner.settings import Settings
from runner.store.nats.binary import find_or_fetch
from runner.store.nats.embedded import EmbeddedNats
from tests.harness import Server


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="hookrunner-benchmark-") as name:
        Path(name).chmod(0o711)  # sandboxes may run as another user
        yield Path(name)


def server_in(folder: Path, **settings: Any) -> Server:
    """It may reach the vendor on loopback, and install boto3. An empty value is no value."""
    return Server(folder, workers="", allow_packages="boto3", **settings)


@asynccontextmanager
async def running(**settings: Any) -> AsyncIterator[tuple[Server, Traffic]]:
    """The whole service, with its embedded NATS server."""
    with scratch() as folder, server_in(folder, **settings) as server:
        async with connect(server.nats_url) as traffic:
            yield server, traffic


@asynccontextmanager
async def lone_nats(folder: Path) -> AsyncIterator[str]:
    """The URL of a NATS server set up as the embedded one, which outlasts a service's restarts."""
    settings = Settings(data=folder / "store", sync="1s")
    with locked(settings.data) as lock:
        nats = EmbeddedNats(find_or_fetch(settings), settings, lock)
        try:
            await nats.start()
            yield nats.url()
        finally:
            await nats.stop()


async def indexed(server: Server) -> dict[str, int]:
    """Wait until the index has caught up. Gives the unfinished runs by status."""
    for _ in range(300):
        overview = await asyncio.to_thread(server.client.overview)
        if not overview.rebuilding:
            break
    require(not overview.rebuilding, "The index does not catch up.")
    return dict(overview.unfinished)
