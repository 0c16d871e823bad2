"""The cookies of a browser that is signed in, and the proof that a form came from our own page."""

import hmac
from urllib.parse import quote, unquote

from fastapi import Request, Response

from runner.errors import Forbidden

TOKEN, VISITOR, NOTICE = "hookrunner_token", "hookrunner_visitor", "hookrunner_notice"
"""The token; a random value that the sign-in form is tied to; a line for the next page."""


def read_cookie(request: Request, name: str) -> str:
    return unquote(request.cookies.get(name, ""))


def write_cookie(request: Request, response: Response, name: str, value: str) -> None:
    """An empty value removes it. Lax, so that a link in an alert opens without signing in again."""
    # A proxy may have ended TLS, so the browser's own word for the scheme counts too.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        name,
        quote(value, safe="", errors="replace"),
        max_age=None if value else 0,
        secure=secure,
        httponly=True,
        samesite="lax",
    )


def form_proof(secret: str) -> str:
    """Only a page that was made for the holder of `secret` can contain this."""
    return hmac.new(secret.encode("utf-8", "replace"), b"console form", "sha256").hexdigest()


def check_form(request: Request, secret: str, proof: str) -> None:
    ours = request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
    if not (ours and secret and hmac.compare_digest(form_proof(secret).encode(), proof.encode())):
        raise Forbidden("This form is out of date, or came from another site. Reload the page.")


def local_path(target: str) -> str:
    """`target` if it stays on this site."""
    plain = target.isascii() and target.isprintable() and "\\" not in target
    return target if plain and target.startswith("/") and not target.startswith("//") else "/"
