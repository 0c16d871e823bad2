"""Stores each version's files, wheels and compiled code, and loads them as programs."""

import asyncio
import base64
import hashlib
import logging
import secrets
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.errors import HookrunnerError, NotFound
from runner.model.base import FORMAT
from runner.model.bundles import Bundle
from runner.model.catalog import Version
from runner.model.names import digest
from runner.model.text import dumps, loads
from runner.runtime.packages import PackageFolders, Wheels, resolve
from runner.sandbox.executor import Executor
from runner.sandbox.job import Packages, Program
from runner.store.connection import Store
from runner.tasks import Tasks, cancel

log = logging.getLogger(__name__)

_CACHE_BYTES = 64 << 20


@dataclass(frozen=True)
class Built:
    """An upload that has passed its checks, and is not yet a version."""

    bundle: Bundle
    program: Program
    wheels: list[str]


def _wheel_blob(wheel: str) -> str:
    return f"wheels.{digest(wheel)}"


class Programs:
    def __init__(self, store: Store, executor: Executor, folder: Path, allowed: list[str]) -> None:
        self.executor = executor
        self._store, self._allowed = store, allowed
        self._folders = PackageFolders(folder)
        self._cached: dict[str, Program] = {}
        self._loading: dict[str, asyncio.Task[Program]] = {}
        self._warming = Tasks()
        self._size = 0

    async def store_wheels(self, requirements: list[str]) -> list[str]:
        """Resolve once. Every worker then unpacks these very files, and needs no index."""
        names = []
        wheels = await resolve(requirements, self._allowed) if requirements else {}
        for file, content in wheels.items():
            names.append(f"{hashlib.sha256(content).hexdigest()}/{file}")
            if not (await self._store.records.get(_wheel_blob(names[-1])))[0]:
                blob = f"wheels.{secrets.token_hex(12)}"
                await self._store.files.put(blob, content)
                await self._store.records.put(_wheel_blob(names[-1]), blob)
        return names

    async def packages(self, wheels: list[str]) -> Packages | None:
        async def fetch() -> Wheels:
            files = {}
            for wheel in wheels:
                blob, _ = await self._store.records.get(_wheel_blob(wheel))
                if blob is None:
                    raise NotFound(f"The wheel {wheel} is not in the store. Deploy again.")
                files[wheel.partition("/")[2]] = await self._store.files.get(loads(blob))
            return files

        return await self._folders.get(wheels, fetch) if wheels else None

    async def build(self, bundle: Bundle) -> Built:
        wheels = await self.store_wheels(bundle.manifest.dependencies)
        program = await self.executor.compile(
            bundle.modules, bundle.calls, await self.packages(wheels)
        )
        return Built(bundle, program, wheels)

    async def save(self, built: Built) -> str:
        """Gives the name of the blob."""
        name = f"apps.{built.bundle.manifest.name}.{secrets.token_hex(12)}"
        content = {
            "format": FORMAT,
            "files": built.bundle.files,
            "code_tag": self.executor.code_tag,
            "code": base64.b64encode(built.program.code).decode(),
            "imports": built.program.imports,
        }
        await self._store.files.put(name, zlib.compress(dumps(content)))
        self._keep(name, built.program)
        return name

    async def _content(self, version: Version) -> dict[str, Any]:
        content: dict[str, Any] = loads(
            zlib.decompress(await self._store.files.get(version.bundle))
        )
        return content

    async def files(self, version: Version) -> dict[str, str]:
        return dict((await self._content(version))["files"])

    async def get(self, version: Version) -> Program:
        if (program := self._cached.pop(version.bundle, None)) is not None:
            self._cached[version.bundle] = program
            return program
        if version.bundle not in self._loading:
            task = self._loading[version.bundle] = asyncio.create_task(self._load(version))
            task.add_done_callback(lambda _: self._loading.pop(version.bundle))
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return await asyncio.shield(self._loading[version.bundle])

    async def _load(self, version: Version) -> Program:
        content, packages = await self._content(version), await self.packages(version.wheels)
        if content["code_tag"] == self.executor.code_tag:
            code = base64.b64decode(content["code"])
            program = self.executor.program(code, content["imports"], packages)
        else:  # another Python, release or allow-list
            bundle = Bundle(content["files"], version.manifest)
            program = await self.executor.compile(bundle.modules, bundle.calls, packages)
        self._keep(version.bundle, program)
        return program

    def _keep(self, name: str, program: Program) -> None:
        self._cached[name] = program
        self._size += len(program.code)
        while self._size > _CACHE_BYTES:
            self._size -= len(self._cached.pop(next(iter(self._cached))).code)

    async def warm(self, version: Version) -> None:
        try:
            await self.executor.snapshots.warm((await self.get(version)).recipe)
        except HookrunnerError as error:
            log.warning("%s v%d could not be made ready: %s", version.app, version.number, error)

    def warm_soon(self, version: Version) -> None:
        self._warming.start(self.warm(version))

    async def close(self) -> None:
        await cancel([*self._warming, *self._loading.values()])
        await self.executor.snapshots.close()
