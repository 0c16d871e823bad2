"""A handler's raw connection: it is judged and traced, but its bytes are not recorded."""

import time

from runner.model.base import Input
from runner.model.network import allows_raw, http_rules_for, raw_advice
from runner.model.units import show_size
from runner.runtime.capabilities.capability import CallKind
from runner.runtime.capabilities.rules import enforce
from runner.runtime.context import Context
from runner.runtime.network.guest_end import Connect
from runner.runtime.network.messages import host_and_port
from runner.runtime.network.tunnel import Tunnel
from runner.sandbox.job import Refusal
from runner.telemetry.spans import span

MAX_CONNECTIONS = 500
CONNECTIONS = "raw connections"


class Request(Input):
    host: str
    port: int


def is_raw(context: Context, asked: Connect) -> bool:
    """Whether a socket is a raw connection, and not HTTP. Raises a Refusal if it is neither."""
    host = asked.host
    place = (context.network, context.iparams, host, asked.port)
    if allows_raw(*place):
        return True
    # An HTTP client may be connecting to a proxy. Its request says where it is going.
    if asked.is_http or http_rules_for(*place):
        return False
    if not context.has_manifest:
        raise Refusal("security", f"{host} is not allowed. Add it to the policy's `network`.")
    raise Refusal(
        "security",
        f'The host {host} is not declared. Add it to app.toml: [[network]] host = "{host}" for '
        f"HTTP, or {raw_advice(host, asked.port)} for a raw connection.",
    )


class Tcp(CallKind[Request, None]):
    """Lasts for as long as the connection does."""

    name = "tcp"
    request_type = Request
    effect = "outside"

    async def perform(self, context: Context, request: Request, tunnel: Tunnel) -> None:
        context.count(CONNECTIONS, MAX_CONNECTIONS)
        about = {"host": request.host.lower().rstrip("."), "port": request.port, "protocol": "tcp"}
        await enforce(context, "network_access", about)
        host = context.transcript.masker.text(request.host)
        started = time.monotonic()
        fault = None
        is_connected = False
        with span("tcp", "client") as call:
            call.set({"server.address": host, "server.port": request.port})
            try:
                async with tunnel.guest.connecting():
                    server = await context.services.transport.open_raw(request.host, request.port)
                is_connected = True
                await tunnel.carry(server)
            except Refusal as refusal:
                fault = refusal.message
                raise
            finally:
                carried = f"{show_size(tunnel.sent)} sent, {show_size(tunnel.received)} received"
                ending = fault or (carried if is_connected else "stopped")
                line = f"tcp {host_and_port(host, request.port)} → {ending}"
                context.note("tcp", line, time.monotonic() - started, connected=is_connected)
