"""The scratch folders of one snapshot's runs, and the data files of their apps.

They lie under one root, which is all that the snapshot may write to. Each run narrows that to its
own folder. Names are random, and nobody but the host can list the root.
"""

import asyncio
import fcntl
import os
import secrets
import shutil
import ssl
import tempfile
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Protocol

from runner.sandbox import folders, libraries, open_files
from runner.sandbox.job import DataFiles
from runner.sandbox.recipe import TRUSTED

_PREFIX = "hookrunner-scratch-"
_TEMPORARY = ".tmp"
_IDLE_FOLDERS = 256
_IDLE_APPS = 64


@dataclass(slots=True)
class _App:
    """The folders of the runs that have the same data files, or none."""

    data_folder: str | None
    running: int = 0
    unused: "deque[tuple[str, int]]" = field(default_factory=deque)
    """Folders that nothing was written to, each with the process that had it last."""


@dataclass(frozen=True, slots=True)
class ScratchFolder:
    """A run's working folder. With data files it holds links to them, and `temporary`."""

    path: str
    app: _App

    @property
    def temporary(self) -> str:
        return f"{self.path}/{_TEMPORARY}" if self.app.data_folder else self.path

    def is_used(self) -> bool:
        """Its times are zero until an entry is made or removed, and a run cannot set them."""
        try:
            return any(os.stat(folder).st_mtime_ns for folder in {self.path, self.temporary})
        except OSError:
            return True


class Scratch(Protocol):
    """Where a fork's attempt gets its folder."""

    def take(self, data: DataFiles | None) -> ScratchFolder: ...

    def usage(self, folder: ScratchFolder, process: int) -> tuple[int, int]: ...

    async def give_back(self, folder: ScratchFolder, process: int) -> tuple[int, int]: ...


def _parent_of_roots() -> str:
    """The temporary folder, unless that would cost the sandboxes their own user."""
    choices = (tempfile.gettempdir(), "/tmp", "/var/tmp")
    if os.geteuid() == 0:
        return next(filter(libraries.open_to_all, choices), choices[0])
    return choices[0]


@cache
def _remove_abandoned_roots(parent: str) -> None:
    """A killed service leaves its roots behind. One that is in use is locked."""
    for root in Path(parent).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            lock = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(lock).st_uid == os.geteuid():
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    folders.remove(str(root))
            finally:
                os.close(lock)


def _trusted_authorities() -> str:
    """The file of authorities that the host's own connections trust."""
    import certifi

    return ssl.get_default_verify_paths().cafile or certifi.where()


class ScratchRoot:
    """Hands out folders. One that a run left untouched is used again, under a new name."""

    def __init__(self, user: int | None) -> None:
        """`user` is the one that runs have, if it is not the host's."""
        self._user = user
        parent = os.path.realpath(_parent_of_roots())
        _remove_abandoned_roots(parent)
        draft = tempfile.mkdtemp(dir=parent, prefix=f".{_PREFIX}")
        self._lock = os.open(draft, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.path = f"{parent}/{_PREFIX}{secrets.token_hex(8)}"
        os.rename(draft, self.path)
        self._apps: dict[str, _App] = {}
        try:
            os.chmod(self.path, 0o711)
            trusted = shutil.copyfile(_trusted_authorities(), f"{self.path}/{TRUSTED}")
            os.chmod(trusted, 0o444)
        except OSError:
            self.close()
            raise

    def _new_path(self) -> str:
        return f"{self.path}/{secrets.token_hex(12)}"

    def take(self, data: DataFiles | None) -> ScratchFolder:
        app = self._app_for(data)
        folder = self._reuse(app) or self._make(app)
        app.running += 1
        return folder

    def _app_for(self, data: DataFiles | None) -> _App:
        tag = data.tag if data else ""
        app = self._apps.pop(tag, None)
        if app is None:
            self._drop_idle_apps()
            app = _App(self._write(data) if data else None)
        self._apps[tag] = app  # at the recent end
        return app

    def _write(self, data: DataFiles) -> str:
        top = Path(self._new_path())
        try:
            for name, content in data.files.items():
                (top / name).parent.mkdir(parents=True, exist_ok=True)
                (top / name).write_bytes(content)
            for path in (top, *top.rglob("*")):  # whatever the umask is
                path.chmod(0o755 if path.is_dir() else 0o444)
        except OSError:
            folders.remove(str(top))
            raise
        return str(top)

    def _drop_idle_apps(self) -> None:
        idle = [tag for tag, app in self._apps.items() if not app.running]
        for tag in idle[:-_IDLE_APPS]:
            app = self._apps.pop(tag)
            for path in filter(None, [app.data_folder, *(path for path, _ in app.unused)]):
                folders.remove(path)

    def _reuse(self, app: _App) -> ScratchFolder | None:
        if not app.unused:
            return None
        old_path, process = app.unused.popleft()
        if not open_files.has_ended(process):  # it is killed, but could still write for a moment
            app.unused.append((old_path, process))
            return None
        if ScratchFolder(old_path, app).is_used():
            folders.remove(old_path)
            return None
        folder = ScratchFolder(self._new_path(), app)
        os.rename(old_path, folder.path)  # the last run knew that name
        return folder

    def _make(self, app: _App) -> ScratchFolder:
        folder = ScratchFolder(self._new_path(), app)
        os.mkdir(folder.path, 0o700)
        self._furnish(folder)
        return folder

    def _furnish(self, folder: ScratchFolder) -> None:
        app = folder.app
        if app.data_folder is not None:
            os.mkdir(folder.temporary, 0o700)
            for name in set(os.listdir(app.data_folder)) - {_TEMPORARY}:
                os.symlink(f"{app.data_folder}/{name}", f"{folder.path}/{name}")
        for path in {folder.path, folder.temporary}:
            os.utime(path, ns=(0, 0))
            if self._user is not None:
                os.chown(path, self._user, self._user)

    def renew(self, folder: ScratchFolder, process: int) -> bool:
        """Make the folder of a stopped process as new. Gives whether that worked. It blocks."""
        folders.empty(folder.path)
        try:
            if os.listdir(folder.path) or open_files.holds_deleted(
                process, folder.path, self._user
            ):
                return False
            self._furnish(folder)
        except OSError:
            return False
        return True

    def usage(self, folder: ScratchFolder, process: int) -> tuple[int, int]:
        """Its bytes and its entries, with the files that are deleted but still held. It blocks."""
        size, count = folders.usage([folder.path])
        return size + open_files.deleted_bytes(process, folder.path, self._user), count

    async def give_back(self, folder: ScratchFolder, process: int) -> tuple[int, int]:
        """Once its process has been killed. Removes what the run wrote, and gives its usage."""
        folder.app.running -= 1
        # A fork whose ID is not known yet cannot be seen to end.
        if process and not folder.is_used() and len(folder.app.unused) < _IDLE_FOLDERS:
            folder.app.unused.append((folder.path, process))
            return 0, 0
        return await asyncio.shield(asyncio.to_thread(_remove_after, process, folder.path))

    def let_go(self, folder: ScratchFolder, process: int) -> None:
        """As `give_back`, for a folder whose usage has been counted."""
        folder.app.running -= 1
        asyncio.get_running_loop().run_in_executor(None, _remove_after, process, folder.path)

    def close(self) -> None:
        folders.remove(self.path)
        os.close(self._lock)


def _remove_after(process: int, path: str) -> tuple[int, int]:
    open_files.wait_for_end(process)
    usage = folders.usage([path])
    folders.remove(path)
    return usage
