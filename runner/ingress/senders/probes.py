"""The requests by which senders with no scheme of their own try a URL before they use it.

An answer only gives back the sender's own text. Nothing is signed, and no secret is taken on.
"""

import re

from runner.ingress.delivery import Delivery, Handshake
from runner.model.catalog import SourceOptions

_MAX_PROBE_BYTES = 16 << 10
_NO_EVENT = re.compile(rb'\s*(\{\s*("events"\s*:\s*\[\s*\]\s*)?\}\s*)?')
_WOOCOMMERCE_PING = re.compile(rb"webhook_id=\d+\s*")


def answer_known(delivery: Delivery) -> Handshake | None:
    """Dropbox, Microsoft Graph, Asana and WooCommerce. None of these can be an event."""
    if len(delivery.body) > _MAX_PROBE_BYTES:
        return None
    if delivery.method == "GET" and (challenge := delivery.query.get("challenge")):
        return Handshake.of_text(challenge)
    if _WOOCOMMERCE_PING.fullmatch(delivery.body):
        return Handshake()
    if not _NO_EVENT.fullmatch(delivery.body):
        return None
    if token := delivery.query.get("validationToken"):
        return Handshake.of_text(token)
    if hook_secret := delivery.headers.get("x-hook-secret"):
        return Handshake(headers={"x-hook-secret": hook_secret})
    return None


def answer_described(delivery: Delivery, options: SourceOptions) -> Handshake | None:
    """What `echo` names: a header goes back as that header, and anything else as the body."""
    if options.echo is None or len(delivery.body) > _MAX_PROBE_BYTES:
        return None
    if (text := delivery.find_in_any_body(options.echo)) is None:
        return None
    kind, _, name = options.echo.lower().partition(":")
    return Handshake(headers={name.strip(): text}) if kind == "header" else Handshake.of_text(text)
