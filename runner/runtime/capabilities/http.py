"""Judges a handler's HTTP call, makes it, and traces it."""

import re
import time
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field

from runner.model.base import Input
from runner.model.network import call_refusal
from runner.model.units import show_size
from runner.runtime.capabilities.policy import enforce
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


class Request(Input):
    method: str = Field(pattern="^[A-Za-z]{1,20}$")
    url: str = Field(max_length=16384)
    headers: list[tuple[str, str]] = Field(max_length=200)
    timeout: float | None


def destination(url: str) -> tuple[str, str, int, str]:
    """The URL less any user, then its host, port and path. Parsers agree on whatever passes."""
    try:
        parts = urlsplit(url)
        authority = parts.netloc.rpartition("@")[2]
        if parts.scheme in ("http", "https") and parts.hostname and _AUTHORITY.fullmatch(authority):
            port = parts.port or (443 if parts.scheme == "https" else 80)
            plain = parts._replace(netloc=authority, fragment="").geturl()
            return plain, parts.hostname, port, parts.path or "/"
    except ValueError:
        pass
    raise Refusal("connect", "This is not an http or https URL with a valid host.")


async def request(context: Context, arguments: Request, body: bytes) -> dict[str, Any]:
    method, mask = arguments.method.upper(), context.transcript.masker.text
    url, host, port, path = destination(arguments.url)
    if problem := call_refusal(context.network, context.iparams, method, host, port):
        if not context.has_manifest:
            problem = f"{method} to {host} is not allowed. Add it to the policy's `network`."
        raise Refusal("security", problem)
    if len(body) > MAX_BODY:
        raise Refusal("policy", f"The request's body is over the limit of {show_size(MAX_BODY)}.")
    context.count(CALLS, MAX_CALLS)
    asked = {"host": host.rstrip("."), "port": port, "method": method, "path": path, "url": url}
    await enforce(context, "network_access", asked)
    headers = [(k, v) for k, v in arguments.headers if k.lower() not in _NOT_PASSED_ON]
    timeout = min(arguments.timeout or MAX_SECONDS, MAX_SECONDS)
    shown = mask(url).partition("?")[0][:500]  # a query often holds a credential
    started, ending = time.monotonic(), "stopped"
    with span(method, "client") as call:
        call.set({"http.request.method": method, "url.full": shown})
        call.set({"server.address": mask(host), "server.port": port})
        if call.traceparent and all(name.lower() != "traceparent" for name, _ in headers):
            headers.append(("traceparent", call.traceparent))
        reply: dict[str, Any] = {"status": None}
        try:
            reply = await context.services.transport.send(method, url, headers, body, timeout)
            ending = str(reply["status"])
            call.set({"http.response.status_code": reply["status"]})
            if reply["status"] >= 400:
                call.fail(ending)
            return reply
        except Refusal as refusal:
            ending = refusal.message
            raise
        finally:
            seconds = time.monotonic() - started
            context.note("http", f"{method} {shown} → {ending}", seconds, status=reply["status"])
