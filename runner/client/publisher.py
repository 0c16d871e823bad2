"""Publishes a platform's events straight to JetStream."""

from typing import TYPE_CHECKING, Any

from runner.errors import InvalidInput, TooLarge, Unavailable
from runner.model.events import check_labels
from runner.model.names import check_tenant, new_id
from runner.model.text import dumps
from runner.model.views import Accepted
from runner.telemetry.context import current_correlation, new_correlation_id

if TYPE_CHECKING:
    from nats.aio.client import Client


class Publisher:
    """Takes a connected nats-py client, so that its credentials and TLS are yours to set."""

    def __init__(self, connection: "Client") -> None:
        self._connection, self._jetstream = connection, connection.jetstream()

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
        check_labels(type, event_id, correlation_id)
        if not all(value.isprintable() and value == value.strip() for value in headers.values()):
            raise InvalidInput("An ID or a content type holds a character that a header cannot.")
        body = event if isinstance(event, bytes) else dumps(event)
        duplicate = await self._store(f"hooks.events.{tenant}.{type}", body, headers)
        return Accepted(event_id=event_id, correlation_id=correlation_id, duplicate=duplicate)

    async def _store(self, subject: str, body: bytes, headers: dict[str, str]) -> bool:
        from nats.errors import Error  # which a user of the HTTP clients need not load

        # The server counts the headers too, and answers one byte too many by hanging up.
        size = len(body) + sum(len(f"{k}: {v}\r\n".encode()) for k, v in headers.items()) + 16
        if size > (limit := self._connection.max_payload):
            raise TooLarge(f"The event is over NATS's limit of {limit:,} bytes. Send it by HTTP.")
        try:
            return bool((await self._jetstream.publish(subject, body, headers=headers)).duplicate)
        except (Error, TimeoutError) as error:
            raise Unavailable(
                f"The event may not be stored ({error!r}). Publish it again with the same event_id."
            ) from error
