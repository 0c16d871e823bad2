"""Asks Linux to confine this process. The host decides the rules; this applies them."""

from __future__ import annotations

import _ctypes
import os
import sys
from os import getppid

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 4, 22, 38
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_SIGKILL = 9
_LINUX = sys.platform == "linux"

_READ_FILE, _READ_DIR, _WRITE_FILE, _TRUNCATE = 1 << 2, 1 << 3, 1 << 1, 1 << 14
_REMOVE_DIR, _REMOVE_FILE, _MAKE_DIR, _MAKE_FILE, _REFER = 1 << 4, 1 << 5, 1 << 7, 1 << 8, 1 << 13
_KEEP = _READ_FILE | _READ_DIR | _WRITE_FILE | _TRUNCATE | _MAKE_DIR | _MAKE_FILE
_ACCESS = {
    "list": _READ_DIR,
    "read": _READ_FILE | _READ_DIR,
    "keep": _KEEP,  # write, but not delete
    "write": _KEEP | _REMOVE_DIR | _REMOVE_FILE | _REFER,
}

# The C half of ctypes is enough here, and a third of the size.
_c: Any = _ctypes


class _Long(_c._SimpleCData):  # type: ignore[misc]
    _type_ = "l"


class _Text(_c._SimpleCData):  # type: ignore[misc]
    _type_ = "z"


class _Function(_c.CFuncPtr):  # type: ignore[misc]
    _flags_ = _c.FUNCFLAG_CDECL | _c.FUNCFLAG_USE_ERRNO | _c.FUNCFLAG_PYTHONAPI  # keep the GIL
    _restype_ = _c._SimpleCData.__class__("_Int", (_c._SimpleCData,), {"_type_": "i"})


class _WideFunction(_c.CFuncPtr):  # type: ignore[misc]
    _flags_ = _Function._flags_
    _restype_ = _Long


class _LeanFunction(_c.CFuncPtr):  # type: ignore[misc]
    """It does not save `errno`, which would write to several pages on both sides of a fork."""

    _flags_ = _c.FUNCFLAG_CDECL | _c.FUNCFLAG_PYTHONAPI
    _restype_ = _Function._restype_


if _LINUX:
    _libc = _c.dlopen(None, 0)
    _prctl, _syscall, _capset = (
        _Function(_c.dlsym(_libc, name)) for name in ("prctl", "syscall", "capset")
    )
    _lean_prctl = _LeanFunction(_c.dlsym(_libc, "prctl"))
    bare_fork = _LeanFunction(_c.dlsym(_libc, "fork"))
    """Gives -1 if it fails. It skips Python's after-fork work, which copies up to a hundred pages.

    That work mends what other threads leave behind, and a confined snapshot has none. It also
    reseeds `random`, which each attempt does itself.
    """


def _call(function: Any, *arguments: int | bytes | None) -> int:
    result: int = function(*[_Long(x) if isinstance(x, int) else x for x in arguments])
    if result < 0:
        raise OSError(_c.get_errno(), os.strerror(_c.get_errno()))
    return result


def address_of(symbol: str) -> int:
    return int(_c.dlsym(_libc, symbol))


def call_libc(name: str, *arguments: int, gives_address: bool = False) -> int:
    """Raises OSError if it gives -1."""
    return _call((_WideFunction if gives_address else _Function)(address_of(name)), *arguments)


def _word(value: int, size: int = 8) -> bytes:
    return value.to_bytes(size, sys.byteorder)


def landlock_version() -> int:
    """0 where there is no Landlock."""
    try:
        return _call(_syscall, _CREATE_RULESET, None, 0, 1) if _LINUX else 0
    except OSError:
        return 0


def die_with_parent(parent: int) -> None:
    if _LINUX:
        _lean_prctl(_PR_SET_PDEATHSIG, _SIGKILL)
    if getppid() != parent:
        os._exit(1)


def drop_privileges(user: int | None) -> None:
    if user is not None:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    _call(_capset, _word(0x20080522, 4) + _word(0, 4), bytes(24))
    _call(_prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call(_prctl, _PR_SET_DUMPABLE, 0, 0, 0, 0)


def restrict_files(grants: list[tuple[str, str]]) -> None:
    """Deny every path but `grants`: pairs of a path and list, read, keep or write."""
    version = landlock_version()
    handled = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(version, 16)) - 1
    tcp, scopes = (3 if version >= 4 else 0), (3 if version >= 6 else 0)
    ruleset = _call(_syscall, _CREATE_RULESET, _word(handled) + _word(tcp) + _word(scopes), 24, 0)
    for path, mode in grants:
        try:
            fd = os.open(path, os.O_PATH)
        except OSError:
            continue
        access = _ACCESS[mode] & handled
        if not os.path.isdir(path):
            access &= _READ_FILE | _WRITE_FILE | _TRUNCATE
        if access:
            _call(_syscall, _ADD_RULE, ruleset, 1, _word(access) + _word(fd, 4), 0)
        os.close(fd)
    _call(_syscall, _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _program(compiled: bytes) -> bytes:
    """A `sock_fprog`. It points into `compiled`, which must outlive it."""
    return _word(len(compiled) // 8, 2) + bytes(6) + bytes(memoryview(_Text(compiled)))


def load_filter(compiled: bytes) -> None:
    _call(_prctl, _PR_SET_SECCOMP, 2, _program(compiled))


def sealer(compiled: bytes) -> Callable[[], None]:
    """What a fork of this process calls first, to die with it and to load a filter of its own."""
    parent, program = os.getpid(), _program(compiled)

    def seal() -> None:
        die_with_parent(parent)
        if compiled and _lean_prctl(_PR_SET_SECCOMP, 2, program):
            raise OSError("the seccomp filter was not loaded")

    return seal
