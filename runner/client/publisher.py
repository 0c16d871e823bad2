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

# Room for the first and last lines of a NATS header block.
_HEADER_FRAMING_BYTES = 16


def _fits_a_subject(event_type: str) -> bool:
    if not event_type.isprintable() or " " in event_type:
        return False
    return all(token not in ("", "*", ">") for token in event_type.split("."))


def _fits_a_header(value: str) -> bool:
    return value.isprintable() and value == value.strip()


def _message_size(body: bytes, headers: dict[str, str]) -> int:
    header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return len(body) + len(header_lines.encode()) + _HEADER_FRAMING_BYTES


class Publisher:
    """Publishes events over NATS.

    It takes a connected nats-py client, so that the credentials and TLS are yours to set.
    """

    def __init__(self, connection: "Client") -> None:
        self._connection = connection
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
        if not _fits_a_subject(type):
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
        }
        if traceparent:
            headers["traceparent"] = traceparent
        check_labels(type, event_id, correlation_id)
        if not all(_fits_a_header(value) for value in headers.values()):
            raise InvalidInput("An ID or a content type holds a character that a header cannot.")
        body = event if isinstance(event, bytes) else dumps(event)
        duplicate = await self._store(f"hooks.events.{tenant}.{type}", body, headers)
        return Accepted(event_id=event_id, correlation_id=correlation_id, duplicate=duplicate)

    async def _store(self, subject: str, body: bytes, headers: dict[str, str]) -> bool:
        """Publish the message, and return whether JetStream had it already."""
        # This import is late so that users of the HTTP clients do not load nats-py.
        from nats.errors import Error

        # The server counts the headers too, and hangs up on a message that is over its limit.
        limit = self._connection.max_payload
        if _message_size(body, headers) > limit:
            raise TooLarge(f"The event is over NATS's limit of {limit:,} bytes. Send it by HTTP.")
        try:
            ack = await self._jetstream.publish(subject, body, headers=headers)
        except (Error, TimeoutError) as error:
            raise Unavailable(
                f"The event may not be stored ({error!r}). Publish it again with the same event_id."
            ) from error
        return bool(ack.duplicate)
