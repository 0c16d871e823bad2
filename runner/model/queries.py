"""The query of a sender's URL: what of it is kept, and what must not be."""

import re
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import unquote_plus

from runner.errors import InvalidInput
from runner.guest.body import grouped
from runner.model.events import is_credential
from runner.model.masking import MASK
from runner.model.text import header_text

MAX_PARAMETERS = 1000
_SHORT_CREDENTIAL = re.compile(r"(access|private)?[-_]?key|sig|jwt|pass|pwd")
_AUTHOR = re.compile(r"author(?!i[sz])")


def _unescaped(text: str) -> str:
    """Text that is not UTF-8 stays escaped, since nothing says what else it is."""
    try:
        return unquote_plus(header_text(text), errors="strict")
    except UnicodeError:
        return text


class Query:
    """A query string, as it was sent."""

    def __init__(self, text: str = "") -> None:
        self._written = [each for each in text.split("&") if each]
        if len(self._written) > MAX_PARAMETERS:
            raise InvalidInput(f"The query is over the limit of {MAX_PARAMETERS:,} parameters.")
        halves = (each.partition("=") for each in self._written)
        self.pairs = [(_unescaped(name), _unescaped(value)) for name, _, value in halves]

    def get(self, wanted: str) -> str | None:
        return next((value for name, value in self.pairs if name == wanted), None)

    def without(self, secrets: Collection[str] = ()) -> "Query":
        """Without credentials, which are known by their names or by being among `secrets`."""
        if not self._written:
            return self
        both = zip(self._written, self.pairs, strict=True)
        return Query("&".join(text for text, pair in both if not _is_secret(*pair, secrets)))

    def masked_in(self, headers: Mapping[str, str], secrets: Collection[str]) -> dict[str, str]:
        """A proxy may repeat the URL or its query in a header, such as X-Original-URI."""
        masked = dict(headers)
        if dropped := {pair for pair in self.pairs if _is_secret(*pair, secrets)}:
            wanted = {(name, value.replace(" ", "+")) for name, value in dropped}
            for header, text in headers.items():
                written = (each.partition("=") for each in re.split(r"[?&\s]", text))
                if any(
                    (_unescaped(name), _unescaped(value).replace(" ", "+")) in wanted
                    for name, has_value, value in written
                    if has_value
                ):
                    masked[header] = text.partition("?")[0] if "?" in text else MASK
        return masked

    def as_dict(self) -> dict[str, Any]:
        return grouped(self.pairs)

    def __str__(self) -> str:
        return "&".join(self._written)


def _is_secret(name: str, value: str, secrets: Collection[str]) -> bool:
    return names_a_credential(name) or value in secrets or value.replace(" ", "+") in secrets


def names_a_credential(name: str) -> bool:
    name = name.lower()
    return is_credential(_AUTHOR.sub("", name)) or _SHORT_CREDENTIAL.fullmatch(name) is not None
