"""Pooled outbound connections, each judged by the very address that it is about to use."""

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


class PooledTransport:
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
            raise PermissionError(13, f"{ip} {_BLOCKED}")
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
                max_field_size=64 << 10,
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
                timeout=aiohttp.ClientTimeout(MAX_SECONDS, timeout, timeout),
            ) as response:
                content = bytearray()
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > MAX_BODY:
                        limit = show_size(MAX_BODY)
                        raise Refusal(
                            "policy", f"The reply is over the limit of {limit}, inflated."
                        )
                raw = [(k.decode("latin-1"), v.decode("latin-1")) for k, v in response.raw_headers]
                return framed_reply(
                    method, response.status, response.reason or "", raw, bytes(content)
                )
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


def _not_connected(host: str, port: int | None, cause: str) -> Refusal:
    if cause.count(_BLOCKED) >= max(1, cause.count("[Errno") - cause.startswith("[Errno 13] Mul")):
        return Refusal(
            "security",
            f"The address of {host} {_BLOCKED}, so it is refused. The operator can open its range "
            "with HOOKRUNNER_ALLOW_PRIVATE_NETWORKS.",
        )
    return Refusal("connect", f"Cannot connect to {host}:{port}: {cause}")
