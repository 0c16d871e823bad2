"""Reads a token endpoint's reply, in the ways that real providers write one."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from runner.model.masking import Masker
from runner.model.text import loads, printable

MAX_TOKEN = 16 << 10
_LONGEST_REASON = 300
_GRANT_IS_GONE = {
    "invalid_grant",  # RFC 6749, Google and Salesforce
    "bad_refresh_token",  # GitHub and HubSpot
    "invalid_refresh_token",  # this and the rest: Slack
    "token_revoked",
    "token_expired",
    "account_inactive",
}
_CLIENT_IS_UNKNOWN = {"invalid_client", "unauthorized_client", "invalid_request"}


class ProviderError(Exception):
    """The provider gave no token, or did not revoke one. The message holds no secret."""

    def __init__(self, message: str, grant_is_gone: bool = False, is_outage: bool = False) -> None:
        super().__init__(message)
        self.message = message
        self.grant_is_gone = grant_is_gone
        self.is_outage = is_outage


@dataclass(frozen=True, repr=False)
class Reply:
    """A provider's reply. Its status may be 200 for an error."""

    status: int
    fields: dict[str, Any]

    @classmethod
    def read(cls, status: int, body: bytes) -> "Reply":
        """The body is JSON or a form, whatever its content type says."""
        fields: Any
        try:
            fields = loads(body.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError):
            fields = dict(parse_qsl(body.decode("utf-8", "replace").strip()))
        return cls(status, fields if isinstance(fields, dict) else {})

    @property
    def _codes(self) -> list[str]:
        """HubSpot puts its own in `status`."""
        found = (self.fields.get("error"), self.fields.get("status"))
        return [code.lower() for code in found if isinstance(code, str) and code]

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300 and not self.fields.get("error")

    @property
    def is_an_outage(self) -> bool:
        return self.status >= 500 or self.status in (408, 429)

    @property
    def says_grant_is_gone(self) -> bool:
        return not self.is_an_outage and bool(_GRANT_IS_GONE.intersection(self._codes))

    @property
    def says_client_is_unknown(self) -> bool:
        if self.is_success or self.is_an_outage or self.says_grant_is_gone:
            return False
        return self.status == 401 or bool(_CLIENT_IS_UNKNOWN.intersection(self._codes))

    def token(self, name: str) -> str:
        """Empty if there is none that could go in a header."""
        value = self.fields.get(name)
        is_usable = isinstance(value, str) and value.isascii() and value.isprintable()
        return str(value) if is_usable and len(str(value)) <= MAX_TOKEN else ""

    @property
    def lifetime(self) -> float | None:
        """Of the access token, in seconds. Some providers give it as text, and some not at all."""
        with suppress(TypeError, ValueError, OverflowError):
            seconds = float(self.fields.get("expires_in"))  # type: ignore[arg-type]
            return seconds if 0 < seconds < math.inf else None
        return None

    def reason(self, masker: Masker) -> str:
        description = self.fields.get("error_description") or self.fields.get("message")
        words = [f"status {self.status}", *self._codes[:1]]
        if isinstance(description, str):
            words.append(description.rstrip("."))
        return printable(masker.text(", ".join(words))[:_LONGEST_REASON])
