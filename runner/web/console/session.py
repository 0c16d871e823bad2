"""The cookies of a browser that is signed in, and the proof that a form came from our own page."""

import hmac
from urllib.parse import quote, unquote

from fastapi import Request, Response

from runner.errors import Forbidden
from runner.web.api.prefix import prefix_of

SESSION = "hookrunner_session"
OLD_TOKEN = "hookrunner_token"
"""The first release kept the token itself in this cookie. It is removed wherever it is seen."""
VISITOR = "hookrunner_visitor"
"""The cookie with a random value that the sign-in form is tied to."""
NOTICE = "hookrunner_notice"
"""The cookie with a line for the next page to show, after its tone and a colon."""
_REFUSED = "This form is out of date, or came from another site. Reload the page."


def read_cookie(request: Request, name: str) -> str:
    return unquote(request.cookies.get(name, ""))


def write_cookie(request: Request, response: Response, name: str, value: str) -> None:
    """Sets a cookie, or removes it if the value is empty."""
    # A proxy may have ended TLS, so the scheme in the browser's Origin header counts too.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    prefix = prefix_of(request)
    if prefix and not value:  # the first release set its cookies for the whole host
        response.delete_cookie(name)
    response.set_cookie(
        name,
        quote(value, safe="", errors="replace"),
        max_age=None if value else 0,
        path=prefix or "/",  # the host's other applications must not be sent a sign-in
        secure=secure,
        httponly=True,
        samesite="lax",  # so that a link in an alert opens without signing in again
    )


def form_proof(secret: str) -> str:
    """A form's CSRF token. Only a page that was made for the holder of `secret` can contain it."""
    return hmac.new(secret.encode("utf-8", "replace"), b"console form", "sha256").hexdigest()


def check_site(request: Request) -> None:
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise Forbidden(_REFUSED)


def check_form(request: Request, secret: str, proof: str) -> None:
    check_site(request)
    if not (secret and hmac.compare_digest(form_proof(secret).encode(), proof.encode())):
        raise Forbidden(_REFUSED)


def local_path(target: str) -> str:
    """`target` if it stays on this site, and otherwise the home page."""
    is_plain = target.isascii() and target.isprintable() and "\\" not in target
    is_local = target.startswith("/") and not target.startswith("//")
    return target if is_plain and is_local else "/"
