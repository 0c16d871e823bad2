"""Publishes a platform's events straight to JetStream."""

from typing import TYPE_CHECKING, Any

from runner.errors import InvalidInput
from runner.model.base import check_tenant, dumps, new_id
from runner.model.views import Accepted
from runner.telemetry.context import current_correlation, new_correlation_id

if TYPE_CHECKING:
    from nats.aio.client import Client


class Publisher:
    """Takes a connected nats-py client, so that its credentials and TLS are yours to set."""

    def __init__(self, connection: "Client") -> None:
        self._jetstream = connection.jetstream()

    async def publish(
        self,
        tenant: str,
        type: str,
        event: Any,
        *,
        event_id: str | None = None,
        correlation_id: str | None = None,
        content_type: str = "application/json",
        traceparent: str | None = None,
    ) -> Accepted:
        """Returns once the event is stored. `event` is JSON values, or the body's bytes.

        Give an `event_id` to make a repeat safe. A duplicate keeps the first one's correlation ID,
        so look it up by its event ID.
        """
        if not type.isprintable() or " " in type or {"", "*", ">"} & set(type.split(".")):
            raise InvalidInput(
                f"The type {type[:80]!r} cannot be part of a subject. Send it by HTTP."
            )
        event_id = event_id or new_id("evt")
        correlation_id = correlation_id or current_correlation.get() or new_correlation_id()
        headers = {
            "Nats-Msg-Id": f"{check_tenant(tenant)}/{event_id}",
            "event_id": event_id,
            "correlation_id": correlation_id,
            "Content-Type": content_type,
        } | ({"traceparent": traceparent} if traceparent else {})
        body = event if isinstance(event, bytes) else dumps(event)
        ack = await self._jetstream.publish(f"hooks.events.{tenant}.{type}", body, headers=headers)
        return Accepted(
            event_id=event_id, correlation_id=correlation_id, duplicate=bool(ack.duplicate)
        )
