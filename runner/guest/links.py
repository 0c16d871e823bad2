"""The connections that the host relays, and the names and faults that go with them.

A sandbox has no network. To connect a socket is to swap it for one end of a socket pair, whose
other end the host holds. When the host closes its end, the guest asks it why.
"""

from __future__ import annotations

import _socket
import errno
import os
import select
from _contextvars import ContextVar
from _thread import allocate_lock

from runner.guest import calls
from runner.guest.channel import HELD_BACK
from runner.guest.exceptions import BY_KIND, Ending, RefusedSocket, SocketLimit
from runner.guest.tracebacks import wrapped_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from runner.guest.messages import Connected, RefusalReport

_FIRST_ADDRESS = 198 << 24 | 18 << 16 | 1
"""Names get addresses from 198.18.0.0/15, which is set aside for tests, and never routed."""
_REFUSALS_AS_OS_ERRORS = {"security": RefusedSocket, "policy": SocketLimit}


class HttpCall:
    """A call of an HTTP client that is in progress. `clients.py` makes these."""

    def __init__(self, connect_timeout: float | None = None) -> None:
        self.connect_timeout = connect_timeout
        self.link: Link | None = None


http_call: ContextVar[HttpCall | None] = ContextVar("http_call", default=None)


class Link:
    """One relayed connection."""

    def __init__(self, number: int, is_raw: bool, address: tuple[str, int]) -> None:
        self.number = number
        self.is_raw = is_raw
        self.address = address

    def error(self, *, timed_out: bool = False, as_os_error: bool = True) -> Exception | None:
        """What went wrong on the host's side, if anything did."""
        fault = calls.socket_fault(self.number, timed_out)
        return None if fault is None else error_of(fault, as_os_error)


_links: dict[int, Link] = {}
"""By the socket's inode, which stays the same when its descriptor is copied or wrapped."""
_addresses: dict[str, str] = {}
_names: dict[str, str] = {}
_naming = allocate_lock()


def error_of(fault: RefusalReport, as_os_error: bool) -> Exception | None:
    """The exception for a fault. That of a failed network has the fault's kind in `fault`."""
    kind = fault["kind"]
    message = fault["message"]
    if as_os_error and kind in _REFUSALS_AS_OS_ERRORS:
        return _REFUSALS_AS_OS_ERRORS[kind](message)
    if kind in BY_KIND:
        return BY_KIND[kind](message)
    error: OSError
    if kind == "closed":  # the server hung up, which the end of the stream says by itself
        return None
    if kind == "tls":
        import ssl

        is_untrusted = "CERTIFICATE_VERIFY_FAILED" in message
        error = (ssl.SSLCertVerificationError if is_untrusted else ssl.SSLError)(1, message)
    elif kind in ("connect_timeout", "read_timeout", HELD_BACK):
        error = TimeoutError(message)
    elif kind == "connect":
        error = ConnectionRefusedError(errno.ECONNREFUSED, message)
    else:
        error = ConnectionResetError(errno.ECONNRESET, message)
    vars(error)["fault"] = kind
    return error


def cause_of(error: BaseException) -> BaseException | None:
    """The host's fault or refusal that a library has just wrapped in `error`, if there is one."""
    for inner in wrapped_in(error):
        if "fault" in vars(inner) or isinstance(inner, Ending):
            return inner
    return None


def is_address(host: str) -> bool:
    try:
        _socket.inet_pton(_socket.AF_INET6 if ":" in host else _socket.AF_INET, host)
    except (OSError, ValueError):
        return False
    return True


def address_of(host: str) -> str:
    """A made-up address that stands for a name. Only the host looks names up."""
    if is_address(host):
        return host
    with _naming:
        if host not in _addresses:
            address = _socket.inet_ntoa((_FIRST_ADDRESS + len(_addresses)).to_bytes(4))
            _addresses[host] = address
            _names[address] = host
        return _addresses[host]


def placeholder() -> int:
    """A descriptor that stands for a network socket until that is connected."""
    ours, other = _socket.socketpair()
    other.close()
    ours.setblocking(True)
    return ours.detach()


def link_of(fd: int) -> Link | None:
    return _links.get(os.fstat(fd).st_ino) if fd >= 0 else None


def any_is_raw() -> bool:
    return any(link.is_raw for link in list(_links.values()))


def connect(fd: int, host: str, port: int, timeout: float | None) -> Link:
    """Put a relayed connection in the place of `fd`.

    A raw one can be written to once it is connected, as a real socket can.
    """
    call = http_call.get()
    if call is not None and call.connect_timeout is not None:
        timeout = call.connect_timeout
    name = _names.get(host.removeprefix("::ffff:"), host)
    answer = calls.socket_connect(
        {"host": name, "port": port, "timeout": timeout or None, "is_http": call is not None}
    )
    if "refusal" in answer:
        raise error_of(answer["refusal"], as_os_error=True) or ConnectionRefusedError()
    if "descriptor" not in answer:  # the kernel drops one that there is no room for
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    os.set_blocking(answer["descriptor"], os.get_blocking(fd))
    os.dup2(answer["descriptor"], fd, inheritable=False)
    os.close(answer["descriptor"])
    connected: Connected = answer["value"]
    link = Link(connected["connection"], connected["is_raw"], (address_of(name), port))
    _links[os.fstat(fd).st_ino] = link
    if call is not None:
        call.link = link
    return link


def wait_until_connected(fd: int, link: Link, timeout: float | None) -> None:
    """For a raw connection. Raises what kept the host from making it."""
    poller = select.poll()
    poller.register(fd, select.POLLOUT)
    timed_out = not poller.poll(None if timeout is None else timeout * 1000)
    if error := link.error(timed_out=timed_out):
        raise error
    if timed_out:
        raise TimeoutError("timed out")
