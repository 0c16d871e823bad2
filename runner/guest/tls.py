"""Fits the `ssl` module to relayed connections.

TLS on a raw connection is real. On an HTTP one the host speaks TLS to the server, so the guest
only marks the stream, with an empty TLS record, and then writes plain HTTP.
"""

from __future__ import annotations

import _ssl
import os
import socket
import ssl
from _weakref import ref

from runner.guest import current, links, output
from runner.guest.channel import NO_TLS_NEEDED, TLS_MARK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_Context: Any = _ssl._SSLContext
_UNLOADED = "_unloaded_authorities"
_HAS_CERTIFICATE = "_has_client_certificate"


def _load_later(name: str) -> Callable[..., None]:
    """Loading the usual authorities takes longer than most runs, and HTTP has no use for them."""
    load = getattr(_Context, name)

    def note(context: Any, *arguments: Any, **named: Any) -> None:
        file = arguments[0] if arguments else named.get("cafile")
        if file and current.scratch and str(os.path.abspath(file)).startswith(current.scratch):
            # A temporary file may be gone by the time of the handshake.
            load(context, *arguments, **named)
        else:
            vars(context).setdefault(_UNLOADED, []).append((load, arguments, named))

    return note


def _load_authorities(context: Any) -> None:
    for load, arguments, named in vars(context).get(_UNLOADED, ()):
        load(context, *arguments, **named)
    vars(context).pop(_UNLOADED, None)


def _load_cert_chain(context: Any, *arguments: Any, **named: Any) -> None:
    _Context.load_cert_chain(context, *arguments, **named)
    vars(context)[_HAS_CERTIFICATE] = True


def _nothing(*_: object) -> None:
    return None


class _Passthrough:
    """Stands for OpenSSL's object. If the connection proves raw, the real one takes its place."""

    server_side = False
    session = None
    session_reused = False
    selected_alpn_protocol = compression = shared_ciphers = get_channel_binding = _nothing

    def __init__(self, context: Any, server_hostname: str | None, owner: Any) -> None:
        self.context = context
        self.server_hostname = server_hostname
        self._owner: Any = ref(owner)  # a cycle would keep a dropped connection open
        self._is_marked = False

    def _note_marked(self) -> None:
        self._is_marked = True
        if vars(self.context).get(_HAS_CERTIFICATE):
            message = (
                f"The client certificate is not sent to {self.server_hostname}, since the host "
                "makes HTTP calls. To send it, put `tcp = [443]` in that [[network]] entry."
            )
            output.log("warning", message, {})

    def getpeercert(self, binary_form: bool = False) -> Any:
        """The host checks the real certificate against the name that was connected to."""
        name = self.server_hostname or self._address()
        kind = "IP Address" if links.is_address(name) else "DNS"
        return b"" if binary_form else {"subjectAltName": ((kind, name),)}

    def _address(self) -> str:
        """Some clients give no name for an address, and check the certificate themselves."""
        owner = self._owner()
        return str(owner.getpeername()[0]) if isinstance(owner, socket.socket) else ""

    def get_unverified_chain(self) -> list[Any]:
        return []

    get_verified_chain = get_unverified_chain

    def cipher(self) -> tuple[str, str, int]:
        return "TLS_AES_256_GCM_SHA384", self.version(), 256

    def version(self) -> str:
        return "TLSv1.3"

    def pending(self) -> int:
        return 0


class _OnSocket(_Passthrough):
    """For `wrap_socket`, which knows its connection."""

    def do_handshake(self) -> None:
        if self._is_marked:
            return
        sock = self._owner()
        link = links.link_of(sock.fileno())
        if link is not None and not link.is_raw:
            socket.socket.sendall(sock, TLS_MARK)
            self._note_marked()
            return
        _load_authorities(self.context)
        name = self.server_hostname
        sock._sslobj = _Context._wrap_socket(self.context, sock, False, name, owner=sock)
        sock._sslobj.do_handshake()

    def read(self, size: int, buffer: Any = None) -> Any:
        self.do_handshake()
        sock = self._owner()
        if not self._is_marked:
            return sock._sslobj.read(size) if buffer is None else sock._sslobj.read(size, buffer)
        try:
            if buffer is None:
                return socket.socket.recv(sock, size)
            return socket.socket.recv_into(sock, buffer, min(size, memoryview(buffer).nbytes))
        except BlockingIOError:
            raise ssl.SSLWantReadError(ssl.SSL_ERROR_WANT_READ, "Nothing to read yet") from None

    def write(self, data: Any) -> Any:
        self.do_handshake()
        sock = self._owner()
        if not self._is_marked:
            return sock._sslobj.write(data)
        try:
            return socket.socket.send(sock, data)
        except BlockingIOError:
            raise ssl.SSLWantWriteError(ssl.SSL_ERROR_WANT_WRITE, "No room to write yet") from None

    def shutdown(self) -> Any:
        return self._owner()


class _OnBuffers(_Passthrough):
    """For `wrap_bio`, as in asyncio, which does not say what connection the bytes are for.

    If it could be a raw one, a real handshake is begun. On an HTTP one the host calls that off.
    """

    shutdown = _nothing

    def __init__(
        self, context: Any, incoming: Any, outgoing: Any, server_hostname: str | None, owner: Any
    ) -> None:
        super().__init__(context, server_hostname, owner)
        self._incoming = incoming
        self._outgoing = outgoing
        self._real: Any = None

    def do_handshake(self) -> None:
        if self._is_marked:
            return
        if not links.any_is_raw():
            self._outgoing.write(TLS_MARK)
            self._note_marked()
            return
        if self._real is None:
            _load_authorities(self.context)
            buffers = (self._incoming, self._outgoing)
            self._real = _Context._wrap_bio(
                self.context, *buffers, False, self.server_hostname, owner=self._owner()
            )
        if reply := self._incoming.read():
            if reply == NO_TLS_NEEDED:
                self._note_marked()
                return
            self._incoming.write(reply)
            self._owner()._sslobj = self._real
        self._real.do_handshake()

    def read(self, size: int, buffer: Any = None) -> Any:
        self.do_handshake()
        if not self._is_marked:
            return self._real.read(size) if buffer is None else self._real.read(size, buffer)
        if buffer is not None:
            size = min(size or len(buffer), len(buffer))
        data = self._incoming.read(size)
        if not data and not self._incoming.eof:
            raise ssl.SSLWantReadError(ssl.SSL_ERROR_WANT_READ, "Nothing to read yet")
        if buffer is None:
            return data
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> Any:
        self.do_handshake()
        return (self._outgoing if self._is_marked else self._real).write(data)

    def pending(self) -> int:
        return int(self._incoming.pending)


def _wrap_socket(
    context: Any, sock: Any, server_side: bool, server_hostname: str | None = None, **options: Any
) -> Any:
    if server_side:
        return _Context._wrap_socket(context, sock, True, server_hostname, **options)
    return _OnSocket(context, server_hostname, sock)


def _wrap_bio(
    context: Any,
    incoming: Any,
    outgoing: Any,
    server_side: bool,
    server_hostname: str | None = None,
    **options: Any,
) -> Any:
    if server_side:
        return _Context._wrap_bio(context, incoming, outgoing, True, server_hostname, **options)
    return _OnBuffers(context, incoming, outgoing, server_hostname, options["owner"])


def adapt_ssl(module: Any) -> None:
    context = module.SSLContext
    context._wrap_socket = _wrap_socket
    context._wrap_bio = _wrap_bio
    context.load_cert_chain = _load_cert_chain
    for name in ("load_verify_locations", "set_default_verify_paths"):
        setattr(context, name, _load_later(name))
    # Given no context, smtplib, imaplib and the like would accept any certificate.
    unverified = module._create_stdlib_context

    def verifying(*arguments: Any, **named: Any) -> Any:
        if "cert_reqs" not in named:
            named.update(cert_reqs=ssl.CERT_REQUIRED, check_hostname=True)
        return unverified(*arguments, **named)

    module._create_stdlib_context = verifying
