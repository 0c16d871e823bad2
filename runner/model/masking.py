"""Hides secrets in text and in JSON values, in the forms that code usually gives them."""

import base64
import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, urlsplit

from runner.guest.tracebacks import CUT

MASK = "***"
SHORTEST = 4
"""A shorter secret would mask ordinary text, and so give itself away."""
_MOST_SPANS = 32
"""How many occurrences of one form are located one by one.

That is slow, and the text is untrusted, so `str.replace` masks any further ones.
"""
_ALSO_ESCAPED = (("<>&", "x"), ("<>&='", "x"), ("<>&+'\"`", "X"))
"""What the JSON of Go, of Gson and of .NET writes by its number, and in which letter case."""
_SHORTEST_BASE64 = 5
_SHORTEST_URL_PATH = 12


def _base64_forms(data: bytes) -> Iterator[str]:
    yield base64.b64encode(data).decode()
    # Inside a longer text, such as "user:secret", the encoding depends on where the secret starts.
    # For each start, keep only the characters that the neighbouring bytes have no part in.
    for offset, start in ((0, 0), (1, 2), (2, 3)):
        text = base64.b64encode(bytes(offset) + data).decode()
        end = (offset + len(data)) * 8 // 6  # a byte has 8 bits, and a character holds 6
        inner = text[start:end]
        if len(inner) >= _SHORTEST_BASE64:
            yield inner


def _escaped_further(secret: str, characters: str, digits: str) -> str:
    return "".join(
        f"\\u{ord(each):04{digits}}" if each in characters else json.dumps(each)[1:-1]
        for each in secret
    )


@lru_cache(maxsize=4096)
def _forms(secret: str) -> frozenset[str]:
    """The ways in which a secret may be written: plain, escaped, URL-quoted and in base64."""
    data = secret.encode("utf-8", "surrogatepass")
    escaped = json.dumps(secret)[1:-1]
    forms = {secret, secret.strip(), repr(data)[2:-1]}
    forms |= {escaped, escaped.replace("/", "\\/"), json.dumps(secret, ensure_ascii=False)[1:-1]}
    for text in (secret, escaped):  # JSON is often quoted again, in a repr or in more JSON
        forms |= {repr(text)[1:-1], json.dumps(text)[1:-1]}
        forms.add(repr(text + '"')[1:-2])  # beside a double quote, repr escapes single ones
    for characters, digits in _ALSO_ESCAPED:
        if any(each in secret for each in characters):
            forms.add(_escaped_further(secret, characters, digits))
    forms |= {quote(data), quote(data, safe=""), quote_plus(data)}
    forms.add(quote(data, safe="!#$&'()*+,/:;=?@[]~"))
    for text in _base64_forms(data):
        forms |= {text, text.replace("+", "-").replace("/", "_"), quote(text, safe="")}
    if secret.startswith(("https://", "http://")):
        try:  # HTTP libraries report the path apart from the host
            path = urlsplit(secret)._replace(scheme="", netloc="").geturl()
        except ValueError:
            path = ""
        if len(path) >= _SHORTEST_URL_PATH:
            forms.add(path)
    return frozenset(form for form in forms if len(form) >= SHORTEST)


def _spans(text: str, form: str) -> Iterator[tuple[int, int]]:
    end = 0
    for _ in range(_MOST_SPANS):
        start = text.find(form, end)
        if start < 0:
            return
        end = start + len(form)
        yield start, end


def _cut_short(text: str, form: str, end: int) -> int:
    """If the text was cut at `end` in the middle of `form`, where that form starts; else `end`."""
    start = max(end - len(form), -1)
    while (start := text.find(form[:SHORTEST], start + 1, end)) >= 0:
        if form.startswith(text[start:end]):
            return start
    return end


def texts_in(value: Any) -> Iterator[str]:
    """The parts of a JSON value that could be a secret."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from texts_in(item)


class Masker:
    """Replaces every form of the secrets that it was given with `MASK`."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: list[str] = []
        self.add(secrets)

    def __bool__(self) -> bool:
        return bool(self._forms)

    @property
    def forms(self) -> list[str]:
        """The longest first."""
        return self._forms

    def add(self, secrets: Iterable[str]) -> None:
        forms = {form for secret in secrets for form in _forms(secret)}
        if forms:
            # The longest come first, so that a form is replaced before any that is part of it.
            self._forms = sorted({*self._forms, *forms}, key=lambda form: (-len(form), form))

    def text(self, text: str) -> str:
        if not self._forms:
            return text
        found = [form for form in self._forms if form in text]
        spans = [span for form in found for span in _spans(text, form)]
        if CUT in text:
            for end, _ in _spans(text, CUT):
                start = min(_cut_short(text, form, end) for form in self._forms)
                if start < end:
                    spans.append((start, end))
        parts = []
        position = 0
        for start, end in sorted(spans):  # where secrets overlap, one mask covers them all
            if position <= start:
                parts += [text[position:start], MASK]
            position = max(position, end)
        text = "".join([*parts, text[position:]])
        for form in found:  # any occurrences past `_MOST_SPANS`
            text = text.replace(form, MASK)
        return text

    def value(self, value: Any) -> Any:
        if not self._forms:
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if type(value) is int and str(value) in self._forms:
            return MASK
        return value
