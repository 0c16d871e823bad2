"""Deploys and installs in bulk, on several connections at once."""

import asyncio
from collections.abc import Iterable

from benchmarks.keepalive import connection
from runner.model.text import dumps
from tests.harness import Server, app_files

_CONNECTIONS = 8


async def _request_all(server: Server, requests: Iterable[tuple[str, str, bytes]]) -> None:
    remaining = iter(requests)

    async def work() -> None:
        async with connection(server.url, server.token) as http:
            for request in remaining:
                await http.request(*request)

    await asyncio.gather(*(work() for _ in range(_CONNECTIONS)))


async def deploy(server: Server, apps: Iterable[str], code: str) -> None:
    """Each app's code differs, so that nothing compiled for one serves another."""
    files = (app_files(app, f"{code}\nAPP = {app!r}\n") for app in apps)
    await _request_all(server, (("POST", "/v1/apps", dumps({"files": each})) for each in files))


async def install(server: Server, installations: Iterable[tuple[str, str]]) -> None:
    """Each is a tenant and an app."""
    paths = (f"/v1/tenants/{tenant}/installations/{app}" for tenant, app in installations)
    await _request_all(server, (("PUT", path, b'{"iparams": {}}') for path in paths))
