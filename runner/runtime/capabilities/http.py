"""A handler's HTTP call: it is judged, made, traced and recorded with its credentials masked."""

import base64
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from pydantic import Field

from runner.guest.tracebacks import CUT
from runner.model.base import Input
from runner.model.credentials import credentials_in, credentials_in_headers, masked_headers
from runner.model.masking import MASK, Masker
from runner.model.network import OF_THE_CONNECTION, call_refusal, raw_advice
from runner.model.recordings import RecordedCall, body_fields, body_of
from runner.model.units import show_size
from runner.runtime.capabilities.capability import CallKind
from runner.runtime.capabilities.http_pacing import PacedCall, wait_for_turn
from runner.runtime.capabilities.http_replies import KeptReply
from runner.runtime.capabilities.rules import enforce
from runner.runtime.context import Context
from runner.runtime.network.exchange import Exchange
from runner.runtime.network.messages import (
    DEFAULT_PORTS,
    MAX_SECONDS,
    Destination,
    Headers,
    Outgoing,
    ReplyHead,
    Server,
    destination,
    host_and_port,
)
from runner.sandbox.job import Refusal
from runner.telemetry.spans import span

MAX_SHOWN_URL = 500
MAX_CALLS = 500
MAX_BODY = 1 << 30
MAX_SNIPPET_BODY = 16 << 20
CALLS = "HTTP calls"
_LONGEST_CREDENTIAL = 9000


class Request(Input):
    method: str = Field(pattern="^[A-Za-z-]{1,20}$")
    url: str = Field(max_length=16384)
    headers: list[tuple[str, str]] = Field(max_length=200)
    timeout: float | None


class Http(CallKind[Request, KeptReply]):
    """One request and its reply. Each hop of a redirect is a call of its own."""

    name = "http"
    request_type = Request
    effect = "outside"

    def check_declared(self, context: Context, request: Request) -> None:
        method = request.method.upper()
        to = destination(request.url)
        if problem := call_refusal(context.network, context.iparams, method, to.host, to.port):
            if not context.has_manifest:
                problem = f"{method} to {to.host} is not allowed. Add it to the policy's `network`."
            raise Refusal("security", problem)
        lowered = {name.lower(): value.lower() for name, value in request.headers}
        if lowered.get("upgrade") == "websocket":
            advice = raw_advice(to.host, to.port)
            raise Refusal("security", f"A WebSocket is a raw connection. Add to app.toml {advice}.")

    async def perform(self, context: Context, request: Request, exchange: Exchange) -> None:
        _check_size(context, "The request's body", exchange.length or 0)
        to = destination(request.url)
        about = {
            "host": to.host.rstrip("."),
            "port": to.port,
            "method": request.method.upper(),
            "path": to.path,
            "url": to.url,
        }
        await enforce(context, "network_access", about)
        paced = await wait_for_turn(context, request.method.upper(), to, exchange.guest)
        try:
            if paced is not None:  # the run may have lost its lease as it waited
                await context.guard.before_call(self.effect)
            context.count(CALLS, MAX_CALLS)
            await _send_traced(context, request, to, exchange, paced)
        finally:
            if paced is not None:
                paced.end()

    def size_of(self, reply: KeptReply) -> int:
        return len(reply["body"])

    def recorded(self, reply: KeptReply) -> dict[str, Any]:
        head = {name: value for name, value in reply.items() if name != "body"}
        return head | body_fields(reply["body"])

    def credentials(self, call: RecordedCall) -> Iterator[str]:
        yield from credentials_in(call)
        for part in (call["arguments"], call.get("answer")):
            if isinstance(part, dict):
                yield from credentials_in_headers(part.get("headers"))
                if "body_base64" in part:
                    yield from credentials_in(body_of(part).decode("latin-1"))
                if "cut_short" in part:  # it may end inside one
                    tail = body_of(part)[-_LONGEST_CREDENTIAL:].decode("latin-1")
                    yield from credentials_in([f'{tail}"', f"{tail}</"])

    def masked(self, name: str, part: Any, masker: Masker) -> Any:
        if isinstance(part, dict) and "cut_short" in part:
            part = _with_masked_end(part, masker)
        if isinstance(part, dict) and isinstance(part.get("headers"), list):
            part = part | {"headers": masked_headers(part["headers"])}
        if isinstance(part, dict) and "body_base64" in part:
            text = masker.text(body_of(part).decode("latin-1"))
            part = part | {"body_base64": base64.b64encode(text.encode("latin-1")).decode()}
        return super().masked(name, part, masker)

    def identity(self, arguments: dict[str, Any]) -> list[Any]:
        """The method and the URL. Not the body, which often holds the time.

        The URL is as a server sees it, since a recording may have it as the handler wrote it. It
        is unquoted, since a masked token may have been quoted on its way in.
        """
        url = str(arguments.get("url"))
        if url == f"{MASK}/":  # a secret URL with no path
            url = MASK
        with suppress(Refusal):  # the host may be masked
            to = destination(url)
            url = f"{to.is_tls} {to.host} {to.port} /{to.url.split('/', 3)[3]}"
        return [str(arguments.get("method")), unquote(url)]

    def choose(self, made: RecordedCall, recorded: deque[RecordedCall]) -> RecordedCall:
        """Calls made together are recorded as they end, so the body counts before the order."""
        body = body_of(made["arguments"])
        same_body = (call for call in recorded if body_of(call["arguments"]) == body)
        return next(same_body, recorded[0])


def _with_masked_end(reply: dict[str, Any], masker: Masker) -> dict[str, Any]:
    """A body that was cut short may end with the first part of a secret."""
    text = body_of(reply).decode("utf-8", "surrogateescape")
    body = masker.text(text + CUT).removesuffix(CUT).encode("utf-8", "surrogateescape")
    head = {name: value for name, value in reply.items() if name not in ("body", "body_base64")}
    return head | body_fields(body)


def _check_size(context: Context, what: str, size: int) -> None:
    limit = MAX_BODY if context.has_manifest else MAX_SNIPPET_BODY
    if size > limit:
        raise Refusal("policy", f"{what} is over the limit of {show_size(limit)}.")


def _host_header(written: Headers, to: Destination) -> str:
    """The handler's own spelling if it names the same place, since a signature may cover it.

    Another name could reach an undeclared site at a declared address.
    """
    with_port = host_and_port(to.host, to.port)
    usual = with_port.removesuffix(f":{DEFAULT_PORTS['https' if to.is_tls else 'http']}")
    for name, value in written:
        if name.lower() == "host" and value.lower() in (usual, with_port):
            return value
    return usual


async def _bounded_body(context: Context, exchange: Exchange) -> AsyncIterator[bytes]:
    size = 0
    async for data in exchange.whole_body():
        size += len(data)
        _check_size(context, "The request's body", size)
        yield data


async def _send_traced(
    context: Context, request: Request, to: Destination, exchange: Exchange, paced: PacedCall | None
) -> None:
    """Make the call, under a span and with a line in the trace."""
    method = request.method.upper()
    mask = context.transcript.masker.text
    headers = [
        (name, value) for name, value in request.headers if name.lower() not in OF_THE_CONNECTION
    ]
    shown = mask(to.url).partition("?")[0][:MAX_SHOWN_URL]  # a query often holds a credential
    started = time.monotonic()
    fault = None
    with span(method, "client") as call:
        call.set({"http.request.method": method, "url.full": shown})
        call.set({"server.address": mask(to.host), "server.port": to.port})
        if call.traceparent and all(name.lower() != "traceparent" for name, _ in headers):
            headers.append(("traceparent", call.traceparent))
        body = _bounded_body(context, exchange) if exchange.has_body else None
        host_header = _host_header(request.headers, to)
        outgoing = Outgoing(method, to, host_header, headers, body, exchange.length)
        try:
            await _send(context, outgoing, exchange, paced)
        except Refusal as refusal:
            fault = refusal.message
            raise
        finally:
            status = exchange.reply_head.status if exchange.reply_head else None
            ending = fault or "stopped"
            if status is not None:
                ending = f"{status}, cut short: {fault}" if fault else str(status)
                call.set({"http.response.status_code": status})
                if status >= 400:
                    call.fail(str(status))
            seconds = time.monotonic() - started
            context.note("http", f"{method} {shown} → {ending}", seconds, status=status)


async def _send(
    context: Context, request: Outgoing, exchange: Exchange, paced: PacedCall | None
) -> None:
    guest = exchange.guest
    async with guest.connecting():
        server = await context.transport.open(request.method, request.to)
    try:
        async with guest.while_wanted(None if context.has_manifest else MAX_SECONDS):
            if paced is not None:
                paced.note_sent()
            head = await server.send(request)
            if paced is not None:
                paced.note_reply(head)
            await _pass_reply_on(context, server, head, exchange)
    except TimeoutError:
        # A handler may hang up once it has the part of a reply that it wants.
        if exchange.reply_head is None or not guest.has_hung_up or guest.has_timed_out:
            raise Refusal("read_timeout", "No reply came in time.") from None
    finally:
        server.release()


async def _pass_reply_on(
    context: Context, server: Server, head: ReplyHead, exchange: Exchange
) -> None:
    exchange.begin_reply(head)
    size = 0
    while data := await server.read():
        size += len(data)
        _check_size(context, "The reply", size)
        await exchange.write(data)
    exchange.finish()
