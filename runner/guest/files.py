"""Fits Python's file functions to a process that may read little, and change no file's mode.

Packages probe the system, as for its name or its time zone. They cope with a file that is not
there, but not with one that is there and cannot be read.
"""

from __future__ import annotations

import builtins
import errno
import io
import os
import stat

from runner.guest import current, guards
from runner.guest.modules import stand_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_OF_THE_KERNEL = ("/proc/", "/sys/")
_OF_THE_SYSTEM = (*_OF_THE_KERNEL, "/etc/", "/usr/", "/var/", "/run/")
_stat = os.stat
_open = io.open


class Unreadable(FileNotFoundError, PermissionError):
    """A file of the system that the kernel refused, which code may take as either error."""


def is_hidden(path: object) -> bool:
    """Whether it is a file of the system that this process cannot read."""
    if not isinstance(path, str | bytes | os.PathLike):
        return False
    name = os.fsdecode(path)
    if not name.startswith(_OF_THE_SYSTEM):
        return False
    if name.startswith(_OF_THE_KERNEL):
        return True
    try:
        if stat.S_ISREG(_stat(name).st_mode):
            os.close(os.open(name, os.O_RDONLY))
    except OSError as error:
        return error.errno == errno.EACCES
    return False


def _stat_unless_hidden(path: Any, **options: Any) -> os.stat_result:
    if is_hidden(path):
        raise Unreadable(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    return _stat(path, **options)


def _open_unless_hidden(file: Any, *arguments: Any, **named: Any) -> Any:
    try:
        return _open(file, *arguments, **named)
    except PermissionError as error:
        if not is_hidden(file):
            raise
        raise Unreadable(errno.ENOENT, error.strerror, error.filename) from None


def _ignored_in_scratch(change: Callable[..., None]) -> Callable[..., None]:
    """The kernel cannot allow these in one folder alone. There they change nothing that matters."""

    def change_elsewhere(path: Any, *arguments: Any, **named: Any) -> None:
        _stat(path, dir_fd=named.get("dir_fd"))  # `Path.touch` relies on the error for no file
        is_named_in_full = not isinstance(path, int) and named.get("dir_fd") is None
        if is_named_in_full and not os.fsdecode(os.path.realpath(path)).startswith(current.scratch):
            change(path, *arguments, **named)

    return change_elsewhere


def _truncate(path: Any, length: int) -> None:
    """The system call takes a path that older kernels cannot check, so a sandbox lacks it."""
    if isinstance(path, int):
        os.ftruncate(path, length)
        return
    with _open(path, "r+b") as file:
        file.truncate(length)


def _replace_in_os(name: str, function: Callable[..., Any]) -> None:
    real = getattr(os, name)
    replacement = stand_in(name, function)
    setattr(os, name, replacement)
    for supporting in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if real in supporting:
            supporting.add(replacement)


def adapt() -> None:
    _replace_in_os("stat", _stat_unless_hidden)
    _replace_in_os("truncate", _truncate)
    for name in ("chmod", "fchmod", "utime"):
        _replace_in_os(name, _ignored_in_scratch(getattr(os, name)))
    replacement = stand_in("open", _open_unless_hidden)
    vars(builtins)["open"] = vars(io)["open"] = guards.UNGUARDED["open"] = replacement
