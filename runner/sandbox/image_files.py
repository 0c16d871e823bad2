"""Opens the files that a fork needs in order to rewind, and may not open itself."""

import ctypes
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from runner.guest.channel import PROC_FILES
from runner.sandbox.open_files import as_user

_CAPABILITY_VERSION_3 = 0x20080522
_SYS_ADMIN = 1 << 21
# A Python that was built for older systems, as conda's is, lacks these and `memfd_create`.
_CLOSE_ON_EXEC_AND_ALLOW_SEALS = 0b11
_ADD_SEALS = 1033
_SEAL_THE_SIZE_AND_THE_SEALS = 0b111


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def sealed_file(size: int) -> int:
    """A file in memory, which the guest can fill but not enlarge."""
    file = _checked(_libc().memfd_create(b"hookrunner-image", _CLOSE_ON_EXEC_AND_ALLOW_SEALS))
    try:
        os.ftruncate(file, size)
        fcntl.fcntl(file, _ADD_SEALS, _SEAL_THE_SIZE_AND_THE_SEALS)
    except OSError:
        os.close(file)
        raise
    return file


@contextmanager
def _without_sys_admin() -> Iterator[None]:
    """In this thread alone. A `pagemap` that is opened with that right shows physical addresses."""
    libc = _libc()
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    sets = (ctypes.c_uint32 * 6)()
    _checked(libc.capget(header, sets))
    effective = sets[0]
    if not effective & _SYS_ADMIN:
        yield
        return
    sets[0] &= ~_SYS_ADMIN
    _checked(libc.capset(header, sets))
    try:
        yield
    finally:
        sets[0] = effective
        _checked(libc.capset(header, sets))


@contextmanager
def proc_files(process: int) -> Iterator[list[int]]:
    """Descriptors for its `PROC_FILES`, which are closed on leaving."""
    descriptors: list[int] = []
    owner = os.stat(f"/proc/{process}").st_uid
    try:
        with as_user(None if owner == os.geteuid() else owner), _without_sys_admin():
            for name in PROC_FILES:
                descriptors.append(os.open(f"/proc/{process}/{name}", os.O_RDONLY))
        yield descriptors
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
