"""An app's dependencies: checked against the allow-list, resolved to wheels, and unpacked."""

import asyncio
import os
import shutil
import sys
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from runner.errors import InvalidInput
from runner.model.names import digest
from runner.model.units import show_size
from runner.sandbox.job import Packages

MAX_WHEELS = 256 << 20
_PIP_SECONDS = 300
_NOT_PACKAGES = {"bin", "__pycache__", "runner"}

Wheels = dict[str, bytes]
"""Each file's content, by its name."""


def check_requirements(wanted: Sequence[str], allowed: Sequence[str] | None) -> list[str]:
    """Checks `wanted` against the allow-list, and gives that list's version bounds for pip.

    With no allow-list, any package will do.
    """
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    try:
        requirements = [Requirement(text) for text in wanted]
        listed = [Requirement(text) for text in allowed or ()]
    except InvalidRequirement as error:
        raise InvalidInput(f'Write a dependency like "stripe>=12": {error}') from None
    bounds = {canonicalize_name(each.name): each.specifier for each in listed}
    for requirement in requirements:
        if requirement.url or requirement.name.endswith((".whl", ".zip", ".gz", ".tar")):
            raise InvalidInput(
                f"Give the dependency {requirement.name!r} by name, not by file or URL."
            )
        if allowed is not None and canonicalize_name(requirement.name) not in bounds:
            raise InvalidInput(
                f"The package {requirement.name!r} is not on the allow-list. "
                "Ask the operator to add it to `allow_packages`. Allowed: "
                f"{', '.join(bounds) or 'none'}."
            )
    return [f"{name}{bound}" for name, bound in bounds.items()]


async def _pip(folder: str, *arguments: str) -> None:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "pip", "--no-input", "--disable-pip-version-check", "-q"),
        *arguments,
        cwd=folder,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        _, errors = await asyncio.wait_for(process.communicate(), _PIP_SECONDS)
    except TimeoutError:
        errors = b"ERROR: pip took over %d seconds." % _PIP_SECONDS
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        # Lines with a URL are left out: an index's URL may hold the operator's credentials.
        lines = errors.decode(errors="replace").splitlines()
        reasons = [line[:300] for line in lines if line.startswith("ERROR") and "://" not in line]
        raise InvalidInput(" ".join(["The dependencies cannot be had as wheels.", *reasons[-2:]]))


async def resolve(wanted: Sequence[str], allowed: Sequence[str] | None) -> Wheels:
    """Downloads the packages as wheels only, so that none of their code runs outside a sandbox."""
    constraints = check_requirements(wanted, allowed)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bounds.txt").write_text("\n".join(constraints))
        options = ("--only-binary=:all:", "-c", "bounds.txt", "-d", ".wheels", "--")
        await _pip(folder, "download", *options, *wanted)
        files = sorted(Path(folder, ".wheels").glob("*.whl"))
        if sum(file.stat().st_size for file in files) > MAX_WHEELS:
            raise InvalidInput(f"The dependencies are over the limit of {show_size(MAX_WHEELS)}.")
        return {file.name: file.read_bytes() for file in files}


class PackageFolders:
    """Unpacked sets of wheels, which stay on disk for the next start."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._locks: dict[str, asyncio.Lock] = {}

    async def get(self, key: object, fetch: Callable[[], Awaitable[Wheels]]) -> Packages:
        """The set of packages for `key`. `fetch` is called only if it is not on disk yet."""
        folder = self._root / digest(key, sys.implementation.cache_tag)
        async with self._locks.setdefault(folder.name, asyncio.Lock()):
            if not folder.exists():
                await self._unpack(await fetch(), folder)
        names = (entry.name for entry in folder.iterdir() if not entry.name.endswith("-info"))
        modules = {name.partition(".")[0] for name in names} - _NOT_PACKAGES
        return Packages(str(folder), frozenset(modules - sys.stdlib_module_names))

    async def _unpack(self, wheels: Wheels, folder: Path) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        draft = tempfile.mkdtemp(dir=self._root, prefix=".")
        try:
            for name, content in wheels.items():
                Path(draft, name).write_bytes(content)
            Path(draft, "site").mkdir()
            if wheels:
                await _pip(draft, "install", "--no-index", "--no-deps", "--target=site", *wheels)
            try:
                os.rename(Path(draft, "site"), folder)
            except OSError:
                if not folder.exists():  # else another process got there first
                    raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
