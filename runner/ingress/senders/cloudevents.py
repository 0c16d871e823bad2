"""CloudEvents over HTTP: binary, structured or a batch."""

from typing import Any
from urllib.parse import unquote

from runner.errors import InvalidInput
from runner.guest import body as bodies
from runner.ingress.delivery import Delivery, Handshake, Item
from runner.ingress.senders.credentials import is_in_query, verify_bearer
from runner.model.catalog import SourceOptions
from runner.model.events import value_at
from runner.model.names import digest
from runner.model.text import dumps

MAX_BATCH = 1000


def verify(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    if delivery.query.get("access_token") is not None:
        if is_in_query(delivery, "access_token", secret):
            return True
        if (options.header or "authorization").lower() not in delivery.headers:
            return False
    return verify_bearer(delivery, body, secret, options)


def _cloudevent(attributes: Any, body: bytes | None = None) -> Item:
    kind = value_at(attributes, "type")
    source = value_at(attributes, "source")
    id = value_at(attributes, "id")
    if not all(isinstance(value, str) and value for value in (kind, source, id)):
        raise InvalidInput("A CloudEvent needs a type, a source and an id.")
    return Item(kind, id, body, duplicate_key=digest(source, id))


def items(delivery: Delivery) -> list[Item]:
    kind = bodies.media_type(delivery.content_type)
    if kind.startswith("application/cloudevents-batch"):
        if not isinstance(delivery.parsed, list) or len(delivery.parsed) > MAX_BATCH:
            raise InvalidInput(f"A batch is a JSON array of at most {MAX_BATCH:,} CloudEvents.")
        return [_cloudevent(event, dumps(event)) for event in delivery.parsed]
    if kind.startswith("application/cloudevents"):
        return [_cloudevent(delivery.parsed)]
    # In binary mode, the attributes are headers.
    attributes = {
        name.removeprefix("ce-"): unquote(value)
        for name, value in delivery.headers.items()
        if name.startswith("ce-")
    }
    return [_cloudevent(attributes)]


def answer_options(delivery: Delivery, _: list[str]) -> Handshake | None:
    origin = delivery.headers.get("webhook-request-origin")
    if delivery.method != "OPTIONS" or not origin:
        return None
    allowed = {"webhook-allowed-origin": origin, "webhook-allowed-rate": "*", "allow": "POST"}
    return Handshake(headers=allowed)
