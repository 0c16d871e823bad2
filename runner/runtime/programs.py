"""Stores each version's files, wheels and compiled code, and loads them as programs."""

import asyncio
import base64
import hashlib
import logging
import secrets
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict

from runner.errors import HookrunnerError, NotFound
from runner.model.base import FORMAT
from runner.model.bundles import Bundle
from runner.model.catalog import Version
from runner.model.names import digest
from runner.model.text import dumps
from runner.runtime.attempt import Code
from runner.runtime.building import compile_app, needs_of
from runner.runtime.packages import PackageFolders, Wheels, resolve
from runner.sandbox.executor import Executor
from runner.sandbox.job import Packages, Program
from runner.store.collections import BUNDLES, WHEEL_NAMES, WHEELS
from runner.store.connection import Store
from runner.tasks import Tasks, cancel, ignore_failure

log = logging.getLogger(__name__)

_CACHE_BYTES = 64 << 20


@dataclass(frozen=True)
class Built:
    """An upload that has passed its checks, and is not yet a version."""

    bundle: Bundle
    program: Program
    wheels: list[str]


class _StoredBundle(TypedDict):
    format: int
    files: dict[str, str]
    code_tag: str
    code: str
    """In base64."""
    imports: list[str]
    data: NotRequired[dict[str, str]]
    """The data files, in base64."""


def _bundle_of(content: _StoredBundle, version: Version) -> Bundle:
    data = {name: base64.b64decode(text) for name, text in content.get("data", {}).items()}
    return Bundle(content["files"], version.manifest, data)


def _size_of(program: Program) -> int:
    data = program.needs.data if program.needs else None
    return len(program.code) + (sum(map(len, data.files.values())) if data else 0)


class Programs:
    """Keeps the programs of recently used versions in memory."""

    def __init__(self, store: Store, executor: Executor, folder: Path, allowed: list[str]) -> None:
        self.executor = executor
        self._allowed = allowed
        self._bundles = store.blobs(BUNDLES)
        self._wheels = store.blobs(WHEELS)
        self._wheel_names = store.table(WHEEL_NAMES)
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
            wheel = f"{hashlib.sha256(content).hexdigest()}/{file}"
            names.append(wheel)
            blob = await self._wheel_names.get(digest(wheel))
            if blob is None or not await self._wheels.is_whole(blob):
                blob = self._wheels.name(secrets.token_hex(12))
                await self._wheels.put(blob, content)
                await self._wheel_names.put(digest(wheel), blob)
        return names

    async def packages(self, wheels: list[str]) -> Packages | None:
        async def fetch() -> Wheels:
            files = {}
            for wheel in wheels:
                blob = await self._wheel_names.get(digest(wheel))
                if blob is None:
                    raise NotFound(f"The wheel {wheel} is not in the store. Deploy again.")
                files[wheel.partition("/")[2]] = await self._wheels.get(blob)
            return files

        return await self._folders.get(wheels, fetch) if wheels else None

    async def build(self, bundle: Bundle) -> Built:
        wheels = await self.store_wheels(bundle.manifest.dependencies)
        program = await compile_app(self.executor, bundle, await self.packages(wheels))
        return Built(bundle, program, wheels)

    async def save(self, built: Built) -> str:
        """Gives the name of the blob."""
        name = self._bundles.name(f"{built.bundle.manifest.name}.{secrets.token_hex(12)}")
        content: _StoredBundle = {
            "format": FORMAT,
            "files": built.bundle.files,
            "code_tag": self.executor.code_tag,
            "code": base64.b64encode(built.program.code).decode(),
            "imports": list(built.program.imports),
        }
        if data := built.bundle.data:
            content["data"] = {file: base64.b64encode(data[file]).decode() for file in data}
        await self._bundles.put(name, await asyncio.to_thread(zlib.compress, dumps(content)))
        self._keep(name, built.program)
        return name

    async def remove(self, app: str) -> None:
        """The files and the code of all its versions. Wheels are shared, and stay."""
        await self._bundles.remove(self._bundles.name(f"{app}.*"))

    async def _content(self, version: Version) -> _StoredBundle:
        data = zlib.decompress(await self._bundles.get(version.bundle))
        content: _StoredBundle = BUNDLES.fields(data)
        return content

    async def bundle(self, version: Version) -> Bundle:
        return _bundle_of(await self._content(version), version)

    def code_of(self, version: Version) -> Code:
        """The only way to run a version. Raises Unavailable if a later release must."""
        version.check_understood()
        return Code(version.manifest, partial(self._program, version), version.number)

    async def _program(self, version: Version) -> Program:
        name = version.bundle
        if (program := self._cached.pop(name, None)) is not None:
            self._cached[name] = program  # at the recent end
            return program
        if name not in self._loading:
            task = self._loading[name] = asyncio.create_task(self._load(version))
            task.add_done_callback(lambda _: self._loading.pop(name))
            task.add_done_callback(ignore_failure)
        return await asyncio.shield(self._loading[name])

    async def _load(self, version: Version) -> Program:
        content = await self._content(version)
        packages = await self.packages(version.wheels)
        bundle = _bundle_of(content, version)
        if content["code_tag"] == self.executor.code_tag:
            code = base64.b64decode(content["code"])
            program = self.executor.program(code, content["imports"], packages, needs_of(bundle))
        else:  # it was compiled by another Python or release, or under another allow-list
            program = await compile_app(self.executor, bundle, packages)
        self._keep(version.bundle, program)
        return program

    def _keep(self, name: str, program: Program) -> None:
        self._cached[name] = program
        self._size += _size_of(program)
        while self._size > _CACHE_BYTES:
            least_recent = next(iter(self._cached))
            self._size -= _size_of(self._cached.pop(least_recent))

    async def warm(self, version: Version) -> None:
        try:
            program = await self.code_of(version).load_program()
            await self.executor.snapshots.warm(program.recipe)
        except HookrunnerError as error:
            log.warning("%s v%d could not be made ready: %s", version.app, version.number, error)

    async def ready(self, program: Program) -> None:
        """Returns once the program could start at once. The attempt reports any failure."""
        with suppress(HookrunnerError):
            await self.executor.snapshots.warm(program.recipe)

    def warm_soon(self, version: Version) -> None:
        self._warming.start(self.warm(version))

    async def close(self) -> None:
        await cancel([*self._warming, *self._loading.values()])
        await self.executor.close()
