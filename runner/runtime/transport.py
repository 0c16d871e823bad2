"""Pooled outbound connections. Each address is checked just before it is connected to."""

import errno
import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from runner.guest.messages import HttpReply
from runner.model.network import Network, address_allowed
from runner.model.text import header_text
from runner.model.units import show_size
from runner.runtime.capabilities.http import MAX_BODY, MAX_SECONDS, framed_reply
from runner.sandbox.job import Refusal

if TYPE_CHECKING:
    import aiohttp

_BLOCKED = "is private, loopback or link-local"
_MAX_HEADER = 64 << 10


class PooledTransport:
    """Sends HTTP calls to public addresses, and to the `private` ranges that it is given."""

    def __init__(self, private: Sequence[Network] = ()) -> None:
        self._private = private
        self._session: aiohttp.ClientSession | None = None

    def _open_socket(self, address: Any) -> socket.socket:
        family, kind, protocol, _, (ip, *_) = address
        try:
            allowed = address_allowed(ip, self._private)
        except ValueError:  # such as 0x7f.1, which the system would read as loopback
            allowed = False
        if not allowed:
            raise PermissionError(errno.EACCES, f"{ip} {_BLOCKED}")
        return socket.socket(family, kind, protocol)

    async def send(
        self, method: str, url: str, headers: list[tuple[str, str]], body: bytes, timeout: float
    ) -> HttpReply:
        import aiohttp  # slow to load, and most local runs make no call
        from yarl import URL

        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, socket_factory=self._open_socket),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("User-Agent", "Accept", "Content-Type"),
                max_field_size=_MAX_HEADER,
            )
        try:
            async with self._session.request(
                method,
                URL(url, encoded=True),
                headers=[
                    *((name, header_text(value)) for name, value in headers),
                    ("Accept-Encoding", "gzip, deflate"),
                ],
                data=body or None,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(
                    total=MAX_SECONDS, connect=timeout, sock_read=timeout
                ),
            ) as response:
                return await _read_reply(method, response)
        except aiohttp.ConnectionTimeoutError:
            raise Refusal("connect_timeout", f"No connection within {timeout:g}s.") from None
        except TimeoutError:
            raise Refusal("read_timeout", f"No reply within {timeout:g}s.") from None
        except aiohttp.ClientSSLError as error:
            raise Refusal("tls", str(error)) from None
        except aiohttp.ClientConnectorError as error:
            raise _not_connected(error.host, error.port, str(error.os_error)) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if isinstance(error, aiohttp.InvalidURL):
                raise Refusal("security", "The host is not a name or a plain address.") from None
            raise Refusal("read", f"The call failed: {type(error).__name__}.") from None

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()


async def _read_reply(method: str, response: "aiohttp.ClientResponse") -> HttpReply:
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > MAX_BODY:
            limit = show_size(MAX_BODY)
            raise Refusal("policy", f"The reply is over the limit of {limit}, inflated.")
    headers = [
        (name.decode("latin-1"), value.decode("latin-1")) for name, value in response.raw_headers
    ]
    return framed_reply(method, response.status, response.reason or "", headers, bytes(content))


def _all_blocked(cause: str) -> bool:
    """Whether every address of a host failed because `_open_socket` refused it.

    aiohttp joins the errors of several addresses into one text, which is all there is to go by.
    """
    failures = cause.count("[Errno")
    if cause.startswith("[Errno 13] Mul"):  # the heading "Multiple exceptions" is not a failure
        failures -= 1
    blocked = cause.count(_BLOCKED)
    return blocked > 0 and blocked >= failures


def _not_connected(host: str, port: int | None, cause: str) -> Refusal:
    if _all_blocked(cause):
        return Refusal(
            "security",
            f"The address of {host} {_BLOCKED}, so it is refused. The operator can open its range "
            "with HOOKRUNNER_ALLOW_PRIVATE_NETWORKS.",
        )
    return Refusal("connect", f"Cannot connect to {host}:{port}: {cause}")
