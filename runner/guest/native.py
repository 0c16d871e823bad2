"""Gives relayed connections to packages that call libc's socket functions from C, as libpq does.

`LD_PRELOAD` would do this, but takes a compiled library. So a few entries in libc's table of
symbols are pointed at Python functions, and each library that is loaded afterwards binds to those.
None of this confines anything: the real functions are still there, and the kernel refuses them.
"""

from __future__ import annotations

import _socket
import ctypes
import errno
import mmap
import os
import struct
import sys

from runner.guest import files, links
from runner.guest.exceptions import Ending

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_libc = ctypes.CDLL("libc.so.6", use_errno=True)
_INT = ctypes.c_int
_POINTER = ctypes.c_void_p
_TEXT = ctypes.c_char_p
_TYPE_BITS = 0xF
_LINKS_ASKED_ABOUT = 8
_LOOKS_FOR_A_FILE = {
    b"access": (_TEXT, _INT),
    b"stat": (_TEXT, _POINTER),
    b"stat64": (_TEXT, _POINTER),
    b"__xstat": (_INT, _TEXT, _POINTER),
    b"__xstat64": (_INT, _TEXT, _POINTER),
}
"""Each function's arguments. The last two are what wheels for older systems call."""

# From the ELF format, for 64 bits.
_ASK_FOR_LINK_MAP = 2
_STRING_TABLE = 5
_SYMBOL_TABLE = 6
_SYMBOL = struct.Struct("IBBHQQ")
_VALUE_OFFSET = 8

_real_getaddrinfo = _libc.getaddrinfo
_real_getaddrinfo.argtypes = [_TEXT, _TEXT, _POINTER, _POINTER]
_writev = _libc.writev
_writev.argtypes = [_INT, _POINTER, _INT]
_writev.restype = ctypes.c_ssize_t
_callbacks: list[Any] = []
"""They must live as long as the process."""
_links: list[links.Link] = []
_refusals: list[Ending] = []


def _failing(number: int) -> int:
    ctypes.set_errno(number)
    return -1


def _new_socket(family: int, kind: int, _: int) -> int:
    is_internet = family in (_socket.AF_INET, _socket.AF_INET6)
    if not is_internet or kind & _TYPE_BITS != _socket.SOCK_STREAM:
        return _failing(errno.EPERM)
    fd = links.placeholder()
    os.set_blocking(fd, not kind & _socket.SOCK_NONBLOCK)
    return fd


def _connect(fd: int, pointer: int, size: int) -> int:
    address = ctypes.string_at(pointer, size)
    family = int.from_bytes(address[:2], sys.byteorder)
    packed = address[4:8] if family == _socket.AF_INET else address[8:24]
    link = links.connect(fd, _socket.inet_ntop(family, packed), int.from_bytes(address[2:4]), None)
    _links.append(link)
    if not link.is_raw:
        return 0
    if not os.get_blocking(fd):
        return _failing(errno.EINPROGRESS)
    links.wait_until_connected(fd, link, None)
    return 0


def _getaddrinfo(host: bytes | None, service: bytes | None, hints: int, found: int) -> int:
    address = links.address_of(host.decode()).encode() if host else None
    return int(_real_getaddrinfo(address, service, hints, found))


def _sendmsg(fd: int, message: int, _: int) -> int:
    _name, _name_size, buffers, count = struct.unpack("PIPN", ctypes.string_at(message, 32))
    return int(_writev(fd, buffers, count))


def _hiding(real: int, arguments: tuple[Any, ...]) -> int:
    """The address of a function like `real`, but that finds no file which `files.py` hides."""
    look = ctypes.CFUNCTYPE(_INT, *arguments, use_errno=True)(real)

    def look_unless_hidden(*values: Any) -> int:
        path = values[arguments.index(_TEXT)]
        return _failing(errno.ENOENT) if files.is_hidden(path) else int(look(*values))

    return _callback(look_unless_hidden, _INT, *arguments)


def _callback(function: Callable[..., int], result: Any, *arguments: Any) -> int:
    """The address at which C can call `function`. An exception becomes -1 and an `errno`."""

    def call(*values: Any) -> int:
        try:
            return function(*values)
        except Ending as refusal:
            _refusals.append(refusal)
            return _failing(errno.EACCES)
        except Exception as error:
            return _failing(getattr(error, "errno", None) or errno.EINVAL)

    callback = ctypes.CFUNCTYPE(result, *arguments, use_errno=True)(call)
    _callbacks.append(callback)
    return ctypes.cast(callback, _POINTER).value or 0


def _tables() -> tuple[int, int, int]:
    """Where libc is loaded, and where its symbols and their names are."""
    link_map = _POINTER()
    _libc.dlinfo(_POINTER(_libc._handle), _ASK_FOR_LINK_MAP, ctypes.byref(link_map))
    base, _, entry = struct.unpack("PPP", ctypes.string_at(link_map, 24))
    addresses: dict[int, int] = {}
    while True:
        tag, address = struct.unpack("qQ", ctypes.string_at(entry, 16))
        if not tag:
            return base, addresses[_SYMBOL_TABLE], addresses[_STRING_TABLE]
        addresses[tag] = address
        entry += 16


def _overwrite(address: int, value: int) -> None:
    page = _POINTER(address - address % mmap.PAGESIZE)
    # On some architectures the table shares its pages with code, which must stay executable.
    if _libc.mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC):
        raise OSError(ctypes.get_errno(), "libc's symbols cannot be changed")
    ctypes.c_uint64.from_address(address).value = value
    _libc.mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC)


def install() -> None:
    replacements = {
        b"socket": _callback(_new_socket, _INT, _INT, _INT, _INT),
        b"connect": _callback(_connect, _INT, _INT, _POINTER, _INT),
        b"getaddrinfo": _callback(_getaddrinfo, _INT, _TEXT, _TEXT, _POINTER, _POINTER),
        b"sendmsg": _callback(_sendmsg, ctypes.c_ssize_t, _INT, _POINTER, _INT),
    }
    base, symbols, names = _tables()
    count = (names - symbols) // _SYMBOL.size  # the names follow the symbols
    table = ctypes.string_at(symbols, count * _SYMBOL.size)
    for position, (name_offset, *_, value, _size) in enumerate(_SYMBOL.iter_unpack(table)):
        name = ctypes.string_at(names + name_offset)
        address = replacements.get(name)
        if name in _LOOKS_FOR_A_FILE:
            address = _hiding(base + value, _LOOKS_FOR_A_FILE[name])
        if address is not None:
            _overwrite(symbols + position * _SYMBOL.size + _VALUE_OFFSET, address - base)


def unseen_refusal() -> Ending | None:
    """A refusal that native code got only as an `errno`, and so could not pass on."""
    errors = (link.error() for link in _links[-_LINKS_ASKED_ABOUT:])
    refusals = [*_refusals, *(error for error in errors if isinstance(error, Ending))]
    return refusals[-1] if refusals else None
