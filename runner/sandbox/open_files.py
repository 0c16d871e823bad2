"""Finds the disk that a run holds in files which it has deleted, since no folder shows those."""

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

_CAP_SYS_PTRACE = 19
_DELETED = b" (deleted)\n"
_UNKNOWN_BYTES = 1 << 62
_END_SECONDS = 5


@cache
def can_inspect_any_process() -> bool:
    """Root can, except in most containers. Otherwise a process has to allow it."""
    try:
        with open("/proc/self/status") as status:
            effective = next(line.split()[1] for line in status if line.startswith("CapEff:"))
    except OSError:
        return False
    return bool(int(effective, 16) >> _CAP_SYS_PTRACE & 1)


@contextmanager
def as_user(user: int | None) -> Iterator[None]:
    """Use files as another user, in this thread alone."""
    if user is None or can_inspect_any_process():
        yield
        return
    libc = ctypes.CDLL(None)
    own_group = libc.setfsgid(user)
    own_user = libc.setfsuid(user)
    try:
        yield
    finally:
        libc.setfsuid(own_user)
        libc.setfsgid(own_group)


def _threads(process: int) -> list[str]:
    try:
        return [f"/proc/{process}/task/{each}" for each in os.listdir(f"/proc/{process}/task")]
    except OSError:
        return []


def _mapped(thread: str, folder: str) -> set[int]:
    """The inodes of the deleted files that are mapped into memory."""
    within = os.fsencode(folder)
    with open(f"{thread}/maps", "rb") as maps:  # as text, a "\r" in a name would end its line
        lines = [line for line in maps if within in line and line.endswith(_DELETED)]
    return {int(line.split()[4]) for line in lines}


def _is_image(link: str) -> bool:
    """A rewinding fork's image is in memory, and a run cannot make such a file itself."""
    return os.readlink(link).startswith("/memfd:")


def _deleted_bytes(thread: str, folder: str) -> int | None:
    """None if this thread has ended, and so shows nothing."""
    mapped_before = _mapped(thread, folder)
    descriptors = os.listdir(f"{thread}/fd")
    sizes = {}
    for descriptor in descriptors:
        with suppress(FileNotFoundError):
            status = os.stat(f"{thread}/fd/{descriptor}")
            if not status.st_nlink and not _is_image(f"{thread}/fd/{descriptor}"):
                sizes[status.st_ino] = status.st_size
    if (mapped_before & _mapped(thread, folder)) - sizes.keys():
        return _UNKNOWN_BYTES  # a mapping holds its whole file, and does not show its size
    return sum(sizes.values()) if descriptors else None


def deleted_bytes(process: int, folder: str, user: int | None) -> int:
    with as_user(user):
        for thread in _threads(process):
            with suppress(OSError):
                if (size := _deleted_bytes(thread, folder)) is not None:
                    return size
    return 0


def holds_deleted(process: int, folder: str, user: int | None) -> bool:
    """Whether a process of one thread has any deleted file of this folder. True if not known."""
    with as_user(user):
        try:
            links = (f"/proc/{process}/fd/{each}" for each in os.listdir(f"/proc/{process}/fd"))
            is_open = any(os.readlink(link).startswith(folder) for link in links)
            return is_open or bool(_mapped(f"/proc/{process}", folder))
        except OSError:
            return True


def _state_of(process: int) -> bytes | None:
    """Its letter, once it has only one thread. A process that is gone counts as a zombie."""
    try:
        with open(f"/proc/{process}/stat", "rb", buffering=0) as status:
            state, *fields = status.read(512).rpartition(b") ")[2].split()
    except (OSError, ValueError):
        return b"Z"
    thread_count = fields[16]
    return state if thread_count == b"1" else None


def has_ended(process: int) -> bool:
    """Whether every thread of it has stopped, though it may not have been reaped."""
    return _state_of(process) == b"Z"


def _wait_for(process: int, *states: bytes) -> bytes | None:
    deadline = time.monotonic() + _END_SECONDS
    while (state := _state_of(process)) not in states and time.monotonic() < deadline:
        time.sleep(0.001)
    return state


def wait_for_end(process: int) -> None:
    _wait_for(process, b"Z")


def wait_until_stopped(process: int) -> bool:
    """After SIGSTOP. Gives whether it has stopped, and has one thread."""
    return _wait_for(process, b"T", b"Z") == b"T"
