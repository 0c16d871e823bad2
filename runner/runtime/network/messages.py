"""An HTTP call as the relay hands it to a transport, and what a transport must do."""

import re
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

from runner.runtime.network.stream import Stream
from runner.sandbox.job import Refusal

MAX_SECONDS = 120.0
"""To connect, and for a server to stay silent during an HTTP call."""
DEFAULT_PORTS = {"http": 80, "https": 443}
WITHOUT_A_BODY = (204, 304)
_AUTHORITY = re.compile(r"(?:[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?", re.I)

Headers = list[tuple[str, str]]
"""In order, with repeats. Each character stands for one byte, as in Latin-1."""


def as_text(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


class Destination(NamedTuple):
    url: str
    """Without a user or a fragment."""
    host: str
    port: int
    path: str

    @property
    def is_tls(self) -> bool:
        return self.url.startswith("https:")


@lru_cache(maxsize=64)  # a call asks more than once
def destination(url: str) -> Destination:
    """Refuses any URL whose host two parsers might read differently."""
    try:
        parts = urlsplit(url)
        authority = parts.netloc.rpartition("@")[2]
        if parts.scheme in DEFAULT_PORTS and parts.hostname and _AUTHORITY.fullmatch(authority):
            port = parts.port or DEFAULT_PORTS[parts.scheme]
            path = parts.path or "/"
            _, question_mark, query = url.partition("#")[0].partition("?")
            plain = f"{parts.scheme}://{authority}{path}{question_mark}{query}"
            return Destination(plain, parts.hostname, port, path)
    except ValueError:
        pass
    raise Refusal("connect", "This is not an http or https URL with a valid host.")


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def url_of(scheme: str, host: str, port: int, target: str) -> str:
    authority = host_and_port(host, port).removesuffix(f":{DEFAULT_PORTS[scheme]}")
    return f"{scheme}://{authority}{target}"


@dataclass(frozen=True, slots=True)
class Outgoing:
    """A request that has been judged."""

    method: str
    to: Destination
    host_header: str
    headers: Headers
    """Without those that belong to one connection, or that frame the body."""
    body: AsyncIterator[bytes] | None
    length: int | None
    """Of the body, if it is known."""


class ReplyHead(NamedTuple):
    status: int
    reason: str
    headers: Headers


class Server(Protocol):
    """A connection to a server, for one call. Its methods raise a Refusal if the network fails."""

    async def send(self, request: Outgoing) -> ReplyHead: ...

    async def read(self) -> bytes:
        """The next part of the reply's body, as it came. Nothing at its end."""

    def release(self) -> None: ...


class Transport(Protocol):
    """Reaches the world, or a fake of it. Raises a Refusal if it cannot connect."""

    async def open(self, method: str, to: Destination, confidential: bool = False) -> Server:
        """A `confidential` call is made only over TLS, or within the operator's own networks."""

    async def open_raw(self, host: str, port: int) -> Stream: ...
