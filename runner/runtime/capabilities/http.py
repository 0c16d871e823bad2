"""A handler's HTTP call: it is judged, made, traced and recorded with its credentials masked."""

import base64
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import Field

from runner.guest.messages import HttpReply
from runner.model.base import Input
from runner.model.credentials import credentials_in, credentials_in_headers, masked_headers
from runner.model.masking import Masker
from runner.model.network import call_refusal
from runner.model.recordings import RecordedCall, body_fields, body_of
from runner.model.units import show_size
from runner.runtime.capabilities.capability import Capability, PlayedCall
from runner.runtime.capabilities.rules import enforce
from runner.runtime.context import Context
from runner.sandbox.job import Refusal
from runner.telemetry.spans import span

MAX_CALLS = 500
MAX_BODY = 16 << 20
MAX_SECONDS = 120.0
CALLS = "HTTP calls"
_AUTHORITY = re.compile(r"(?:[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?", re.I)
# The connection is the host's. A Host header could reach an undeclared site at a declared address.
_NOT_PASSED_ON = {"host", "connection", "content-length", "transfer-encoding", "upgrade", "te"}
_NOT_PASSED_ON |= {"accept-encoding", "expect", "keep-alive", "proxy-authorization"}
_FRAMING = {"content-encoding", "content-length", "transfer-encoding", "connection", "keep-alive"}


class Request(Input):
    method: str = Field(pattern="^[A-Za-z]{1,20}$")
    url: str = Field(max_length=16384)
    headers: list[tuple[str, str]] = Field(max_length=200)
    timeout: float | None


class Destination(NamedTuple):
    url: str
    """Without a user or a fragment."""
    host: str
    port: int
    path: str


def destination(url: str) -> Destination:
    """Refuses any URL whose host two parsers might read differently."""
    try:
        parts = urlsplit(url)
        authority = parts.netloc.rpartition("@")[2]
        if parts.scheme in ("http", "https") and parts.hostname and _AUTHORITY.fullmatch(authority):
            port = parts.port or (443 if parts.scheme == "https" else 80)
            plain = parts._replace(netloc=authority, fragment="").geturl()
            return Destination(plain, parts.hostname, port, parts.path or "/")
    except ValueError:
        pass
    raise Refusal("connect", "This is not an http or https URL with a valid host.")


def framed_reply(
    method: str, status: int, reason: str, headers: Sequence[Sequence[str]], body: bytes
) -> HttpReply:
    """A reply whose headers describe the body as it is handed over: whole, and inflated."""
    replaced = _FRAMING - {"content-length"} if method == "HEAD" else _FRAMING
    kept = [[name, value] for name, value in headers if name.lower() not in replaced]
    length = [] if method == "HEAD" else [["Content-Length", str(len(body))]]
    return {"status": status, "reason": reason, "headers": kept + length, "body": body}


class Http(Capability[Request, HttpReply]):
    name = "http"
    request_type = Request
    effect = "outside"
    identified_by = ("method", "url")  # not the body, which often holds the time

    def check_declared(self, context: Context, request: Request) -> None:
        method = request.method.upper()
        to = destination(request.url)
        if problem := call_refusal(context.network, context.iparams, method, to.host, to.port):
            if not context.has_manifest:
                problem = f"{method} to {to.host} is not allowed. Add it to the policy's `network`."
            raise Refusal("security", problem)

    async def perform(self, context: Context, request: Request, body: bytes) -> HttpReply:
        if len(body) > MAX_BODY:
            limit = show_size(MAX_BODY)
            raise Refusal("policy", f"The request's body is over the limit of {limit}.")
        context.count(CALLS, MAX_CALLS)
        to = destination(request.url)
        about = {
            "host": to.host.rstrip("."),
            "port": to.port,
            "method": request.method.upper(),
            "path": to.path,
            "url": to.url,
        }
        await enforce(context, "network_access", about)
        return await _send(context, request, to, body)

    def size_of(self, reply: HttpReply) -> int:
        return len(reply["body"])

    def recorded(self, reply: HttpReply) -> dict[str, Any]:
        head = {name: value for name, value in reply.items() if name != "body"}
        return head | body_fields(reply["body"])

    def credentials(self, call: RecordedCall) -> Iterator[str]:
        yield from credentials_in(call)
        for part in (call["arguments"], call.get("answer")):
            if isinstance(part, dict):
                yield from credentials_in_headers(part.get("headers"))
                if "body_base64" in part:
                    yield from credentials_in(body_of(part).decode("latin-1"))

    def masked(self, name: str, part: Any, masker: Masker) -> Any:
        if isinstance(part, dict) and isinstance(part.get("headers"), list):
            part = part | {"headers": masked_headers(part["headers"])}
        if isinstance(part, dict) and "body_base64" in part:
            text = masker.text(body_of(part).decode("latin-1"))
            part = part | {"body_base64": base64.b64encode(text.encode("latin-1")).decode()}
        return super().masked(name, part, masker)

    def identity(self, arguments: dict[str, Any]) -> list[Any]:
        """Unquoted, since a masked token may have been quoted on its way into the URL."""
        return [unquote(str(value)) for value in super().identity(arguments)]

    def choose(self, made: RecordedCall, recorded: deque[RecordedCall]) -> RecordedCall:
        """Calls made together are recorded as they end, so the body counts before the order."""
        body = body_of(made["arguments"])
        same_body = (call for call in recorded if body_of(call["arguments"]) == body)
        return next(same_body, recorded[0])

    def play(self, request: Request, played: PlayedCall) -> HttpReply:
        answer = played.answer()
        head = (answer["status"], answer.get("reason", ""), answer.get("headers", []))
        return framed_reply(request.method.upper(), *head, body_of(answer))


async def _send(context: Context, request: Request, to: Destination, body: bytes) -> HttpReply:
    """Make the call, under a span and with a line in the trace."""
    method = request.method.upper()
    mask = context.transcript.masker.text
    headers = [
        (name, value) for name, value in request.headers if name.lower() not in _NOT_PASSED_ON
    ]
    timeout = min(request.timeout or MAX_SECONDS, MAX_SECONDS)
    shown = mask(to.url).partition("?")[0][:500]  # a query often holds a credential
    started = time.monotonic()
    status: int | None = None
    ending = "stopped"
    with span(method, "client") as call:
        call.set({"http.request.method": method, "url.full": shown})
        call.set({"server.address": mask(to.host), "server.port": to.port})
        if call.traceparent and all(name.lower() != "traceparent" for name, _ in headers):
            headers.append(("traceparent", call.traceparent))
        try:
            reply = await context.services.transport.send(method, to.url, headers, body, timeout)
            status = reply["status"]
            ending = str(status)
            call.set({"http.response.status_code": status})
            if status >= 400:
                call.fail(ending)
            return reply
        except Refusal as refusal:
            ending = refusal.message
            raise
        finally:
            seconds = time.monotonic() - started
            context.note("http", f"{method} {shown} → {ending}", seconds, status=status)
