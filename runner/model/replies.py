"""A handler's `Reply`, as its result holds it, and what it may not say."""

import base64
import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from runner.model.base import Input
from runner.model.fixtures import check_base64
from runner.model.masking import MASK
from runner.model.text import dumps

MAX_HEADERS = 50
MAX_HEADER_TEXT = 4 << 10
"""Characters in all the names and values together. A proxy may hold no more."""
_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_WITHHELD = re.compile(
    # About the connection, or the body's framing.
    r"connection|keep-alive|te|trailers?|transfer-encoding|upgrade|proxy-.*|date|server"
    r"|content-(length|encoding|range)"
    # A browser would apply these to the console too, or take them as leave to act.
    r"|set-cookie2?|set-login|clear-site-data|strict-transport-security|public-key-pins.*"
    r"|alt-svc|nel|report-to|reporting-endpoints|service-worker-allowed|accept-ch|www-authenticate"
    r"|access-control-.*|cross-origin-.*|content-security-policy.*|x-content-type-options"
    r"|link|refresh"
    # Orders to a proxy or a cache in front of the service.
    r"|x-accel-.*|x-(lighttpd-)?send-?file|x-reproxy-.*|surrogate-.*|.*cache-control|expires"
    r"|hookrunner-.*"
)


def is_withheld(header: str) -> bool:
    return _WITHHELD.fullmatch(header.replace("_", "-")) is not None


def _check_unmasked(text: str) -> str:
    if MASK in text:
        raise ValueError("these bytes hold a secret, which can be masked only in UTF-8 text")
    return check_base64(text)


class StoredReply(Input):
    status: int = Field(ge=200, le=599, strict=True)
    headers: dict[str, str] = Field(max_length=MAX_HEADERS)
    body: Any = None
    body_base64: Annotated[str, AfterValidator(_check_unmasked)] | None = Field(
        None, exclude_if=lambda value: value is None
    )
    """In place of `body`, for bytes that are not UTF-8."""

    @field_validator("headers", mode="before")
    @classmethod
    def _check_headers(cls, given: Any) -> dict[str, str]:
        if not isinstance(given, dict):
            raise ValueError("give a dict")
        headers = {}
        for name, value in given.items():
            if not _NAME.fullmatch(name):
                raise ValueError(f"{name[:40]!r} is not a header's name")
            if type(value) not in (str, int) or not str(value).isprintable():
                raise ValueError(f"the value of {name[:40]} must be one line of text")
            headers[name.lower()] = str(value).strip()
        if sum(len(name) + len(value) for name, value in headers.items()) > MAX_HEADER_TEXT:
            raise ValueError(f"keep them under {MAX_HEADER_TEXT:,} characters in all")
        return headers

    @property
    def withheld(self) -> list[str]:
        """The names of the headers that are never sent."""
        return [name for name in self.headers if is_withheld(name)]

    def without_withheld(self) -> "StoredReply":
        withheld = self.withheld
        kept = {name: value for name, value in self.headers.items() if name not in withheld}
        return self.model_copy(update={"headers": kept})

    def content(self, text_type: str) -> tuple[bytes, str]:
        """The body's bytes and content type. `text_type` is that of text, if no header says."""
        if self.body_base64 is not None:
            body = base64.b64decode(self.body_base64)
            content_type = "application/octet-stream"
        elif self.body is None or isinstance(self.body, str):
            body = (self.body or "").encode(errors="replace")
            content_type = text_type
        else:
            body = dumps(self.body)
            content_type = "application/json"
        return body, self.headers.get("content-type") or content_type
