"""Fits the `socket` module to relayed connections, and so every client that is written on it."""

from __future__ import annotations

import _socket
import errno
import os

from runner.guest import links
from runner.guest.channel import HELD_BACK
from runner.guest.exceptions import RefusedSocket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_Base: Any = _socket.socket
_INTERNET = (_socket.AF_INET, _socket.AF_INET6)
_TYPE_BITS = 0xF
_SERVICES = {"http": 80, "https": 443, "smtp": 25, "submission": 587, "imaps": 993}
_ONLY_TCP = (
    "A sandbox has only TCP connections, to the hosts under [[network]] in app.toml. "
    "It has no UDP, no local sockets, and cannot listen."
)


def _text(host: Any) -> str:
    if isinstance(host, bytes | bytearray):
        return host.decode()
    return str.__str__(host) if host.isascii() else host.encode("idna").decode()


def _port(service: Any) -> int:
    name = service.decode() if isinstance(service, bytes) else str(service or 0)
    if name.isdecimal():
        return int(name)
    if name not in _SERVICES:
        raise _socket.gaierror(_socket.EAI_SERVICE, f"Give the port as a number, not {name!r}")
    return _SERVICES[name]


def getaddrinfo(
    host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
) -> list[Any]:
    name = _text(host or "127.0.0.1")
    if flags & _socket.AI_NUMERICHOST and not links.is_address(name):
        raise _socket.gaierror(_socket.EAI_NONAME, "Name or service not known")
    address = links.address_of(name)
    kind = type or _socket.SOCK_STREAM
    if ":" in address:
        return [(_socket.AF_INET6, kind, _socket.IPPROTO_TCP, "", (address, _port(port), 0, 0))]
    return [(_socket.AF_INET, kind, _socket.IPPROTO_TCP, "", (address, _port(port)))]


def _gethostbyname(host: Any) -> str:
    return links.address_of(_text(host))


def _gethostbyname_ex(host: Any) -> tuple[str, list[str], list[str]]:
    return _text(host), [], [_gethostbyname(host)]


def _is_internet(sock: Any) -> bool:
    return _Base.family.__get__(sock) in _INTERNET


def _link_of(sock: Any) -> links.Link | None:
    return links.link_of(sock.fileno()) if _is_internet(sock) else None


def _starting_as_a_placeholder(start: Callable[..., None]) -> Callable[..., None]:
    def __init__(
        self: Any, family: int = -1, type: int = -1, proto: int = -1, fileno: int | None = None
    ) -> None:
        if fileno is None:
            is_stream = type == -1 or type & _TYPE_BITS == _socket.SOCK_STREAM
            if family not in (-1, *_INTERNET) or not is_stream:
                raise RefusedSocket(_ONLY_TCP)
            family = _socket.AF_INET if family == -1 else family
            type = _socket.SOCK_STREAM if type == -1 else type
            fileno = links.placeholder()
        start(self, family, type, proto, fileno)

    return __init__


def _connect(self: Any, address: Any) -> None:
    if not _is_internet(self):
        raise RefusedSocket(_ONLY_TCP)
    if _link_of(self) is not None:
        raise OSError(errno.EISCONN, os.strerror(errno.EISCONN))
    host, port, *_ = address
    timeout = self.gettimeout()
    link = links.connect(self.fileno(), _text(host or "127.0.0.1"), int(port), timeout)
    if not link.is_raw:  # the host connects once it has read a request, and has judged it
        return
    if timeout == 0:
        raise BlockingIOError(errno.EINPROGRESS, os.strerror(errno.EINPROGRESS))
    links.wait_until_connected(self.fileno(), link, timeout)


def _connect_ex(self: Any, address: Any) -> int:
    try:
        _connect(self, address)
    except PermissionError:
        raise
    except OSError as error:
        return error.errno or errno.ETIMEDOUT
    return 0


def _bind(self: Any, address: Any) -> None:
    """A client may choose its own address, which a relayed connection has no use for."""
    if not _is_internet(self):
        raise RefusedSocket(_ONLY_TCP)


def _listen(self: Any, *_: object) -> None:
    raise RefusedSocket(_ONLY_TCP)


def _setsockopt(self: Any, level: int, *option: Any) -> None:
    if level == _socket.SOL_SOCKET or not _is_internet(self):  # a pair has none of TCP's options
        _Base.setsockopt(self, level, *option)


def _getsockopt(self: Any, level: int, option: int, *size: int) -> Any:
    if level == _socket.IPPROTO_TCP and _is_internet(self):
        return bytes(*size) if size else 0
    value = _Base.getsockopt(self, level, option, *size)
    connecting_failed = (level, option) == (_socket.SOL_SOCKET, _socket.SO_ERROR) and value
    if connecting_failed and (error := _explanation(self)):
        raise error  # a number could not say why
    return value


def _getpeername(self: Any) -> Any:
    if not _is_internet(self):
        return _Base.getpeername(self)
    link = _link_of(self)
    if link is None:
        raise OSError(errno.ENOTCONN, os.strerror(errno.ENOTCONN))
    return (*link.address, 0, 0) if ":" in link.address[0] else link.address


def _getsockname(self: Any) -> Any:
    return ("0.0.0.0", 0) if _is_internet(self) else _Base.getsockname(self)


def _explanation(sock: Any, timed_out: bool = False) -> Exception | None:
    link = _link_of(sock)
    if link is None:
        return None
    # An event loop takes anything but an OSError from a socket for a bug of its own.
    return link.error(timed_out=timed_out, as_os_error=sock.gettimeout() == 0)


def _explaining(name: str) -> Callable[..., Any]:
    """A method that reads or writes, and raises the host's fault where the connection ends."""
    method = getattr(_Base, name)
    reads = name.startswith("recv")

    def transfer(self: Any, *arguments: Any, **named: Any) -> Any:
        call = links.http_call.get()
        if call is not None and call.link is None and not reads:  # on a kept connection
            call.link = _link_of(self)
        while True:
            try:
                result = method(self, *arguments, **named)
                break
            except ConnectionError as error:
                raise _explanation(self) or error from None
            except TimeoutError as error:
                link = _link_of(self)
                if link is None or link.is_raw:  # waiting on a raw connection may time out often
                    raise
                cause = _explanation(self, timed_out=True) or error
                if vars(cause).get("fault") != HELD_BACK:
                    raise cause from None
        if reads and not result and (explanation := _explanation(self)):
            raise explanation
        return result

    transfer.__name__ = name
    return transfer


_send = _explaining("send")


def _sendall(self: Any, data: Any, *flags: int) -> None:
    """In parts, since after a timeout that is forgiven, it must be known how much was sent."""
    unsent = memoryview(data).cast("B")
    while unsent:
        unsent = unsent[_send(self, unsent, *flags) :]


def _sendmsg(self: Any, buffers: Any, *_: object) -> Any:
    """The system call could send descriptors, so a sandbox does not have it."""
    return _send(self, b"".join(buffers))


def adapt_socket(socket: Any) -> None:
    kind = socket.socket
    kind.__init__ = _starting_as_a_placeholder(kind.__init__)
    kind.connect = _connect
    kind.connect_ex = _connect_ex
    kind.bind = _bind
    kind.listen = _listen
    kind.setsockopt = _setsockopt
    kind.getsockopt = _getsockopt
    kind.getpeername = _getpeername
    kind.getsockname = _getsockname
    kind.sendall = _sendall
    kind.sendmsg = _sendmsg
    for name in ("recv", "recv_into", "send"):
        setattr(kind, name, _explaining(name))
    # `socket.getaddrinfo` calls the first, and gives its numbers their enums.
    vars(_socket)["getaddrinfo"] = getaddrinfo
    socket.gethostbyname = _gethostbyname
    socket.gethostbyname_ex = _gethostbyname_ex


def adapt_asyncio(asyncio: Any) -> None:
    """Looking a name up never waits here, so it needs no thread."""
    import socket

    async def look_up(loop: Any, host: Any, port: Any, **options: int) -> Any:
        return socket.getaddrinfo(host, port, **options)

    asyncio.BaseEventLoop.getaddrinfo = look_up
