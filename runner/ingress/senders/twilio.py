"""Twilio, which signs the URL and a form's fields, and may send those in the query of a GET."""

import base64
import hashlib
from urllib.parse import SplitResult, parse_qs, urlsplit

from runner.guest import body as bodies
from runner.ingress.delivery import Delivery
from runner.ingress.senders.signing import any_equal, sign, utf8
from runner.model.catalog import SourceOptions


def verify(delivery: Delivery, body: bytes, secret: str, _: SourceOptions) -> bool:
    given = delivery.header("x-twilio-signature")
    try:
        url = urlsplit(delivery.url)
        spellings = _spellings_of(url)
    except ValueError:
        return False
    fields: list[tuple[str, str]] = []
    if hashes := parse_qs(url.query).get("bodySHA256"):
        if not any_equal(hashlib.sha256(body).hexdigest().encode(), hashes):
            return False
    elif body:
        if bodies.media_type(delivery.content_type) != bodies.FORM:
            return False  # the signature covers only a form's fields, or a hash in the URL
        try:
            fields = sorted(set(bodies.form_fields(body, delivery.content_type)))
        except (ValueError, LookupError):
            return False
    text = utf8("".join(name + value for name, value in fields))
    settings = delivery.headers.get("x-twilio-webhooks-signature-settings", "")
    hash = "sha256" if "algorithm=hmac_sha256" in settings.lower().replace(" ", "") else "sha1"
    for spelling in spellings:
        signed = sign(utf8(secret), utf8(spelling), text, hash=hash)
        if any_equal(base64.b64encode(signed), [given]):
            return True
    return False


def _spellings_of(url: SplitResult) -> list[str]:
    """The URL with its port and without, since Twilio may have signed either."""
    host = url.netloc.rpartition(":")[0] if url.port else url.netloc
    default_port = 443 if url.scheme == "https" else 80
    netlocs = {host, url.netloc, f"{host}:{url.port or default_port}"}
    return [url._replace(netloc=netloc).geturl() for netloc in netlocs]
