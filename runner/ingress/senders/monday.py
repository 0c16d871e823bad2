"""monday.com, whose apps send a JWT, and whose board webhooks may send nothing."""

import time
import warnings

from runner.errors import Unauthorized
from runner.ingress.delivery import Delivery, Handshake
from runner.ingress.senders.credentials import is_in_query
from runner.ingress.senders.signing import utf8
from runner.model.catalog import SourceOptions
from runner.model.text import dumps

_MAX_CHALLENGE_BYTES = 4 << 10
_MAX_JWT = 16 << 10
_LEEWAY_SECONDS = 10

# The sender chooses the key, so a remark on its length is of no use to the operator.
warnings.filterwarnings("ignore", message="Key size should be")


def answer_challenge(delivery: Delivery, _: list[str]) -> Handshake | None:
    if delivery.method != "POST" or len(delivery.body) > _MAX_CHALLENGE_BYTES:
        return None
    match delivery.as_json:
        case {"challenge": str(challenge), **rest} if "event" not in rest and "payload" not in rest:
            return Handshake(dumps({"challenge": challenge}), {"content-type": "application/json"})
    return None


def _endpoint(url: object) -> str:
    return str(url).partition("?")[0].rstrip("/")


def _signed_claims(token: str, secret: str) -> object:
    """None unless the secret has signed them."""
    from joserfc import errors, jwk, jwt  # megabytes that most services never need

    try:
        return jwt.decode(token, jwk.OctKey.import_key(utf8(secret)), algorithms=["HS256"]).claims
    except (errors.JoseError, ValueError, TypeError, RecursionError):
        return None


def verify(delivery: Delivery, _: bytes, secret: str, options: SourceOptions) -> bool:
    if is_in_query(delivery, "token", secret):
        return True
    token = delivery.headers.get("authorization", "").rpartition(" ")[2]
    if not token and delivery.query.get("token") is None:
        raise Unauthorized(
            "There is no JWT in Authorization. For a board's webhook, add ?token= and the source's "
            "secret to the URL."
        )
    claims = _signed_claims(token[:_MAX_JWT], secret)
    if not isinstance(claims, dict):
        return False
    expires = claims.get("exp")
    if "exp" in claims and not (
        isinstance(expires, int | float) and time.time() < expires + _LEEWAY_SECONDS
    ):
        raise Unauthorized("The JWT has expired. Check both clocks.")
    # One app's secret signs for all of its accounts, so a JWT for another URL must not pass.
    if "aud" in claims and _endpoint(claims["aud"]) != _endpoint(delivery.url):
        raise Unauthorized("The JWT is for another URL. Behind a proxy, set `public_url`.")
    return True
