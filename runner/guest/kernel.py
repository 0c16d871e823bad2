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

_LINUX = sys.platform == "linux"
_stat = os.stat  # which `files.py` replaces with one that hides /proc

_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4
_PR_SET_SECCOMP = 22
_PR_SET_NO_NEW_PRIVS = 38
_SIGKILL = 9
_SECCOMP_MODE_FILTER = 2
_SET_MODE_FILTER = 1
_WITH_LISTENER = 8
_BPF_INSTRUCTION_BYTES = 8
_CAPABILITY_VERSION_3 = 0x20080522
_NO_CAPABILITIES = bytes(24)
_HIGHEST_OOM_SCORE = b"1000"

oom_score_is_raised = False
"""For `doctor`'s probe, since a confined process cannot read its own score."""

# Landlock's system calls, whose numbers are the same on every architecture, and their options.
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_ASK_FOR_VERSION = 1
_RULE_PATH_BENEATH = 1
_TCP_BIND_AND_CONNECT = 0b11
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11

# Landlock's rights on files, a bit each. Later versions know more of them.
_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}
_RIGHTS_SINCE_VERSION_5 = 16
_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_READ_DIR = 1 << 3
_REMOVE_DIR = 1 << 4
_REMOVE_FILE = 1 << 5
_MAKE_DIR = 1 << 7
_MAKE_FILE = 1 << 8
_REFER = 1 << 13
_TRUNCATE = 1 << 14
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
    """A C function that returns an int."""

    _flags_ = _c.FUNCFLAG_CDECL | _c.FUNCFLAG_USE_ERRNO | _c.FUNCFLAG_PYTHONAPI  # keep the GIL
    _restype_ = _c._SimpleCData.__class__("_Int", (_c._SimpleCData,), {"_type_": "i"})


class _WideFunction(_c.CFuncPtr):  # type: ignore[misc]
    """A C function that returns an address."""

    _flags_ = _Function._flags_
    _restype_ = _Long


class _LeanFunction(_c.CFuncPtr):  # type: ignore[misc]
    """A C function that does not save `errno`. Saving writes to pages on both sides of a fork."""

    _flags_ = _c.FUNCFLAG_CDECL | _c.FUNCFLAG_PYTHONAPI
    _restype_ = _Function._restype_


if _LINUX:
    _libc = _c.dlopen(None, 0)
    _prctl = _Function(_c.dlsym(_libc, "prctl"))
    _syscall = _Function(_c.dlsym(_libc, "syscall"))
    _capset = _Function(_c.dlsym(_libc, "capset"))
    _lean_prctl = _LeanFunction(_c.dlsym(_libc, "prctl"))
    bare_fork = _LeanFunction(_c.dlsym(_libc, "fork"))
    """libc's `fork`, which returns -1 if it fails.

    It skips Python's after-fork work, which copies up to a hundred pages. That work mends what
    other threads leave behind, and a confined snapshot has none. It also reseeds `random`, which
    each attempt does itself.
    """


def _call(function: Any, *arguments: int | bytes | None) -> int:
    widened = [_Long(value) if isinstance(value, int) else value for value in arguments]
    result: int = function(*widened)
    if result < 0:
        raise OSError(_c.get_errno(), os.strerror(_c.get_errno()))
    return result


def address_of(symbol: str) -> int:
    return int(_c.dlsym(_libc, symbol))


def call_libc(name: str, *arguments: int | bytes, gives_address: bool = False) -> int:
    """Call a function of libc by its name. Raises OSError if it returns -1."""
    kind = _WideFunction if gives_address else _Function
    return _call(kind(address_of(name)), *arguments)


def words_at(address: int, count: int) -> memoryview:
    word: Any = _Long
    array = (word * count).from_address(address)
    return memoryview(array).cast("B").cast("l")


def text_at(address: int) -> str:
    return os.fsdecode(_Text(address).value)


def thread_count() -> int:
    return _stat("/proc/self/task").st_nlink - 2  # two links are the folder's own


def as_method(function: Callable[..., object]) -> tuple[object, int]:
    """A function in the form of a builtin that takes no arguments, and its address for C."""

    class Value(_c._SimpleCData):  # type: ignore[misc]
        _type_ = "O"

    class Method(_c.CFuncPtr):  # type: ignore[misc]
        _flags_ = _c.FUNCFLAG_CDECL | _c.FUNCFLAG_PYTHONAPI
        _argtypes_ = (_Long, _Long)
        _restype_ = Value

    method = Method(function)
    return method, words_at(_c.addressof(method), 1)[0]


def _word(value: int, size: int = 8) -> bytes:
    return value.to_bytes(size, sys.byteorder)


def landlock_version() -> int:
    """The version of the kernel's Landlock, or 0 where there is none."""
    if not _LINUX:
        return 0
    try:
        return _call(_syscall, _CREATE_RULESET, None, 0, _ASK_FOR_VERSION)
    except OSError:
        return 0


def die_with_parent(parent: int) -> None:
    if _LINUX:
        _lean_prctl(_PR_SET_PDEATHSIG, _SIGKILL)
    if getppid() != parent:  # the parent died before the signal was asked for
        os._exit(1)


def raise_oom_score() -> None:
    """Have the kernel kill this process and its forks before others when memory runs out.

    It must come before `drop_privileges`, which makes root the owner of the file.
    """
    global oom_score_is_raised
    try:
        with open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
            score.write(_HIGHEST_OOM_SCORE)
    except OSError:
        return  # a sandbox is as well confined without it
    oom_score_is_raised = True


def drop_privileges(user: int | None, inspectable: bool) -> None:
    """Unless it is `inspectable`, not even its own user can look into the process."""
    if user is not None:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    header = _word(_CAPABILITY_VERSION_3, 4) + _word(0, 4)  # process 0 is this one
    _call(_capset, header, _NO_CAPABILITIES)
    _call(_prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call(_prctl, _PR_SET_DUMPABLE, int(inspectable), 0, 0, 0)


def allow_inspection() -> None:
    _call(_prctl, _PR_SET_DUMPABLE, 1, 0, 0, 0)


def restrict_files(grants: list[tuple[str, str]]) -> None:
    """Deny every path but `grants`: pairs of a path and list, read, keep or write."""
    version = landlock_version()
    right_count = _RIGHTS_BY_VERSION.get(version, _RIGHTS_SINCE_VERSION_5)
    all_rights = (1 << right_count) - 1
    tcp = _TCP_BIND_AND_CONNECT if version >= 4 else 0
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if version >= 6 else 0
    denied = _word(all_rights) + _word(tcp) + _word(scopes)
    ruleset = _call(_syscall, _CREATE_RULESET, denied, len(denied), 0)
    for path, mode in grants:
        try:
            fd = os.open(path, os.O_PATH)
        except OSError:
            continue
        access = _ACCESS[mode] & all_rights
        if not os.path.isdir(path):
            access &= _READ_FILE | _WRITE_FILE | _TRUNCATE
        if access:
            rule = _word(access) + _word(fd, 4)
            _call(_syscall, _ADD_RULE, ruleset, _RULE_PATH_BENEATH, rule, 0)
        os.close(fd)
    _call(_syscall, _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _program(compiled: bytes) -> bytes:
    """A `sock_fprog`. It points into `compiled`, which must outlive it."""
    length = _word(len(compiled) // _BPF_INSTRUCTION_BYTES, 2)
    padding = bytes(6)
    pointer = bytes(memoryview(_Text(compiled)))
    return length + padding + pointer


def load_filter(compiled: bytes) -> None:
    _call(_prctl, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, _program(compiled))


def load_asking_filter(seccomp_call: int, compiled: bytes) -> int | None:
    """Load a filter that refers calls to another process. Gives the descriptor to answer them on.

    There is none where a container's runtime is asked already. Those calls then fail.
    """
    try:
        return _call(_syscall, seccomp_call, _SET_MODE_FILTER, _WITH_LISTENER, _program(compiled))
    except OSError:
        load_filter(compiled)
        return None


def sealer(compiled: bytes) -> Callable[[], None]:
    """Make the function that each fork of this process calls first.

    It has the fork die with this process, and loads `compiled` as the fork's own seccomp filter.
    """
    parent = os.getpid()
    program = _program(compiled)

    def seal() -> None:
        die_with_parent(parent)
        if compiled and _lean_prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program):
            raise OSError("the seccomp filter was not loaded")

    return seal
