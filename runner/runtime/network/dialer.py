"""Opens connections to the world. Each address is checked just before it is connected to."""

import asyncio
import base64
import socket
import ssl
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urlsplit

from aiohappyeyeballs import start_connection

from runner.guest.links import is_address
from runner.model.network import Network, address_allowed, is_within
from runner.runtime.network.messages import host_and_port
from runner.runtime.network.stream import Stream
from runner.sandbox.job import Refusal

_NEXT_ADDRESS_AFTER = 0.25
_MAX_PROXY_REPLY = 16 << 10


async def _look_up(host: str, port: int) -> list[Any]:
    if is_address(host):  # this does not block
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    loop = asyncio.get_running_loop()
    return list(await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM))


async def _connect(addresses: list[Any]) -> socket.socket:
    return await start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER)


class Dialer:
    """Reaches public addresses and the `private` ranges, through the `proxy` if there is one."""

    def __init__(self, private: Sequence[Network], proxy: str | None) -> None:
        self._private = private
        self._proxy = urlsplit(proxy) if proxy else None

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        return context

    async def dial(
        self, host: str, port: int, stream: Stream, is_tls: bool = False, private_only: bool = False
    ) -> None:
        """Connects `stream`, or raises a Refusal."""
        try:
            addresses = await self._allowed_addresses(host, port)
            if private_only:
                addresses = self._private_among(addresses, host)
            sock = await (self._tunnel(addresses) if self._proxy else _connect(addresses))
        except (OSError, UnicodeError) as error:
            message = f"Cannot connect to {host_and_port(host, port)}: {error}"
            raise Refusal("connect", message) from None
        try:
            await asyncio.get_running_loop().create_connection(lambda: stream, sock=sock)
            if is_tls:
                await stream.start_tls(self._tls, host.rstrip("."))
        except (OSError, ValueError) as error:
            if stream.is_connected:
                stream.abort()
            kind = "tls" if isinstance(error, ssl.SSLError) else "connect"
            cause = str(error) or "it hung up"
            raise Refusal(kind, f"Cannot connect to {host_and_port(host, port)}: {cause}") from None

    async def _allowed_addresses(self, host: str, port: int) -> list[Any]:
        found = await _look_up(host, port)
        allowed = [each for each in found if address_allowed(each[4][0], self._private)]
        if not allowed:
            raise Refusal(
                "security",
                f"The address of {host} is private, loopback or link-local, so it is refused. The "
                "operator can open its range with HOOKRUNNER_ALLOW_PRIVATE_NETWORKS.",
            )
        return allowed

    def _private_among(self, addresses: list[Any], host: str) -> list[Any]:
        private = [each for each in addresses if is_within(each[4][0], self._private)]
        if not private:
            raise Refusal("security", f"Credentials go to {host} only over TLS. Use https.")
        return private

    async def _tunnel(self, addresses: list[Any]) -> socket.socket:
        """The proxy is given an address, never a name, which it could resolve to another."""
        *others, last = (host_and_port(*each[4][:2]) for each in addresses)
        for address in others:
            try:
                return await self._tunnel_to(address)
            except OSError:
                continue
        return await self._tunnel_to(last)

    async def _tunnel_to(self, address: str) -> socket.socket:
        proxy = self._proxy
        assert proxy is not None and proxy.hostname is not None
        lines = [f"CONNECT {address} HTTP/1.1", f"Host: {address}"]
        if proxy.username is not None:
            login = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
            lines.append(f"Proxy-Authorization: Basic {base64.b64encode(login).decode()}")
        try:
            sock = await _connect(await _look_up(proxy.hostname, proxy.port or 80))
        except OSError:  # whose text would show the proxy's address to the app
            raise OSError("the operator's egress_proxy cannot be reached") from None
        try:
            status = await _ask_proxy(sock, "\r\n".join([*lines, "", ""]).encode())
            if not status.startswith("2"):
                raise OSError(f"the operator's egress_proxy answered {status or 'nothing'}")
        except BaseException:
            sock.close()
            raise
        return sock


async def _ask_proxy(sock: socket.socket, request: bytes) -> str:
    """The status of its reply. That is read byte by byte, since a server's greeting may follow."""
    loop = asyncio.get_running_loop()
    await loop.sock_sendall(sock, request)
    reply = b""
    while not reply.endswith((b"\r\n\r\n", b"\n\n")):
        byte = await loop.sock_recv(sock, 1)
        if not byte or len(reply) > _MAX_PROXY_REPLY:
            return ""
        reply += byte
    return reply.partition(b" ")[2][:3].decode("ascii", "replace")
