"""Decides what a delivery is: a handshake, genuine events, or something to refuse."""

from dataclasses import dataclass

from runner.errors import InvalidInput, Unauthorized
from runner.guest.body import FORM
from runner.guest.exceptions import EventError
from runner.ingress.delivery import Delivery, Handshake, Item
from runner.ingress.schemes import SCHEMES, Scheme
from runner.ingress.senders import probes
from runner.model.catalog import Source, SourceOptions
from runner.model.events import check_labels
from runner.model.nesting import check_nesting

DEFAULT_TYPE = "webhook"


@dataclass
class Verified:
    """The events of a genuine delivery."""

    items: list[Item]
    warnings: list[str]


def refuse_if_too_deep(body: bytes, content_type: str) -> None:
    try:
        check_nesting(body, content_type)
    except EventError as error:
        raise InvalidInput(str(error)) from None


def verify(source: Source, secrets: list[str], delivery: Delivery) -> Handshake | Verified:
    """Checks the delivery's signature, and gives the events in it or the handshake to answer."""
    try:
        return _verify(SCHEMES[source.scheme], source.options, secrets, delivery)
    finally:
        delivery.forget_parsed()


def _verify(
    scheme: Scheme, options: SourceOptions, secrets: list[str], delivery: Delivery
) -> Handshake | Verified:
    if scheme.greeting and (handshake := scheme.greeting(delivery, secrets)):
        return handshake
    if scheme.is_general and not _shows_proof(scheme, options, delivery):
        handshake = _answer_probe(delivery, options)
        if handshake is not None:
            return handshake
    is_in_url = scheme.secret_is_in_url
    if not is_in_url:
        _check_method(scheme, delivery)
    secret = _matching_secret(scheme, options, secrets, delivery)
    if is_in_url:  # a probe has the secret too, so one with a wrong secret is refused
        if handshake := _answer_probe(delivery, options):
            return handshake
        _check_method(scheme, delivery)
    _settle_body(scheme, options, secrets, delivery)
    refuse_if_too_deep(delivery.body, delivery.content_type)
    if scheme.handshake and (handshake := scheme.handshake(delivery, secret)):
        return handshake
    if handshake := probes.answer_described(delivery, options):
        handshake.warning = (
            f"A genuine delivery had {options.echo}, so it was echoed as a handshake, and was not "
            "stored. If events have that too, `echo` must name something else."
        )
        return handshake
    return _events_in(scheme, options, delivery)


def _shows_proof(scheme: Scheme, options: SourceOptions, delivery: Delivery) -> bool:
    """A request with a wrong signature must get its 401, and not pass for a probe."""
    names = [options.header.lower()] if options.header else ["x-signature", "authorization"]
    is_signed = delivery.method == "POST" and any(name in delivery.headers for name in names)
    return is_signed or scheme.secret_is_in_url


def _answer_probe(delivery: Delivery, options: SourceOptions) -> Handshake | None:
    return probes.answer_described(delivery, options) or probes.answer_known(delivery)


def _check_method(scheme: Scheme, delivery: Delivery) -> None:
    if delivery.method != "POST" and not (delivery.method == "GET" and scheme.takes_get):
        raise InvalidInput("Send events with POST.")


def _matching_secret(
    scheme: Scheme, options: SourceOptions, secrets: list[str], delivery: Delivery
) -> str:
    # Some senders sign before they compress, and some after.
    signed = [delivery.body] if delivery.sent is delivery.body else [delivery.body, delivery.sent]
    for secret in secrets:
        if any(scheme.verify(delivery, body, secret, options) for body in signed):
            return secret
    raise Unauthorized(
        "The signature or credentials do not match any of this source's secrets. Check the "
        "secret, and that nothing on the way changes the body."
    )


def _settle_body(
    scheme: Scheme, options: SourceOptions, secrets: list[str], delivery: Delivery
) -> None:
    """Says what the handler will get as the body, and how that is to be read."""
    if delivery.method == "GET":  # so that one handler serves for both methods
        delivery.body = str(delivery.query.without(secrets)).encode("latin-1")
        delivery.content_type = FORM
    elif (scheme.sends_json or options.parse_json) and (json_type := delivery.json_type):
        delivery.content_type = json_type


def _events_in(scheme: Scheme, options: SourceOptions, delivery: Delivery) -> Verified:
    if scheme.items is not None:
        items = scheme.items(delivery)
    else:
        items = [Item(delivery.find(scheme.type_from), delivery.find(scheme.id_from))]
    warnings = []
    if len(items) == 1 and options.type_from:
        items[0].type = delivery.find_in_any_body(options.type_from)
        if items[0].type is None:
            warnings.append(
                f"type_from found no text or whole number at {options.type_from}, so a delivery "
                f"was given the type {DEFAULT_TYPE}."
            )
    if len(items) == 1 and options.id_from:
        items[0].id = delivery.find_in_any_body(options.id_from)
        items[0].duplicate_key = None
        if items[0].id is None:
            warnings.append(
                f"id_from found no text or whole number at {options.id_from}, so a delivery was "
                "given a new ID, and would run again if it were repeated."
            )
    # Every item is checked before any is stored, so that a batch is refused whole.
    for item in items:
        check_labels(item.type, item.id)
    return Verified(items, warnings)
