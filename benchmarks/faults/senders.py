"""The two ways in which an event is offered. Each tries once, and says if it was acknowledged."""

import hmac
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import cycle

import httpx
import nats.errors
from nats.aio.client import Client

from benchmarks.faults.workload import SOURCE_SECRET, Sent
from tests.harness import Server

Sender = Callable[[Sent], Awaitable[bool]]
_TIMEOUT = 3


def by_nats(client: Client) -> Sender:
    jetstream = client.jetstream(timeout=_TIMEOUT)

    async def send(event: Sent) -> bool:
        if not client.is_connected:  # the client would keep it, and send it at any later time
            return False
        subject = f"hooks.events.{event.tenant}.{event.type}"
        headers = {"Nats-Msg-Id": f"{event.tenant}/{event.id}"}
        try:
            await jetstream.publish(subject, event.body, headers=headers)
        except (OSError, nats.errors.Error):
            return False
        return True

    return send


@asynccontextmanager
async def by_webhook(*apis: Server) -> AsyncIterator[Sender]:
    """The API processes take turns, as behind a load balancer that knows nothing of them."""
    turns = cycle(apis)

    async def send(event: Sent) -> bool:
        signature = hmac.new(SOURCE_SECRET.encode(), event.body, "sha256").hexdigest()
        headers = {
            "content-type": "application/json",
            "x-github-event": event.type,
            "x-github-delivery": event.id,
            "x-hub-signature-256": f"sha256={signature}",
        }
        url = f"{next(turns).url}/hooks/{event.tenant}/github"
        try:
            response = await http.post(url, content=event.body, headers=headers)
        except httpx.TransportError:
            return False
        return response.status_code == 202

    async with httpx.AsyncClient(timeout=_TIMEOUT, trust_env=False) as http:
        yield send
