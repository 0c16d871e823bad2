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
"""Finding places one by one is slow, and the text is a stranger's. The rest are replaced."""


def _base64_forms(data: bytes) -> Iterator[str]:
    yield base64.b64encode(data).decode()
    # Inside a longer text, such as "user:secret", the encoding depends on where the secret starts.
    for offset, skip in ((0, 0), (1, 2), (2, 3)):
        text = base64.b64encode(bytes(offset) + data).decode()
        inner = text[skip : (offset + len(data)) * 8 // 6]
        if len(inner) >= 5:
            yield inner


@lru_cache(maxsize=4096)
def _forms(secret: str) -> frozenset[str]:
    data = secret.encode("utf-8", "surrogatepass")
    escaped = json.dumps(secret)[1:-1]
    forms = {secret, secret.strip(), repr(data)[2:-1]}
    forms |= {escaped, escaped.replace("/", "\\/"), json.dumps(secret, ensure_ascii=False)[1:-1]}
    for text in (secret, escaped):  # JSON is often quoted again, in a repr or in more JSON
        forms |= {repr(text)[1:-1], repr(text + '"')[1:-2], json.dumps(text)[1:-1]}
    forms |= {quote(data), quote(data, safe=""), quote_plus(data)}
    forms.add(quote(data, safe="!#$&'()*+,/:;=?@[]~"))
    for text in _base64_forms(data):
        forms |= {text, text.replace("+", "-").replace("/", "_"), quote(text, safe="")}
    if secret.startswith(("https://", "http://")):
        try:  # HTTP libraries report the path apart from the host
            path = urlsplit(secret)._replace(scheme="", netloc="").geturl()
        except ValueError:
            path = ""
        if len(path) >= 12:
            forms.add(path)
    return frozenset(form for form in forms if len(form) >= SHORTEST)


def _spans(text: str, form: str) -> Iterator[tuple[int, int]]:
    end = 0
    for _ in range(_MOST_SPANS):
        if (start := text.find(form, end)) < 0:
            return
        end = start + len(form)
        yield start, end


def _cut_short(text: str, form: str, end: int) -> int:
    """Where a beginning of `form` starts that runs up to `end`; `end` if there is none."""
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
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: list[str] = []
        self.add(secrets)

    def __bool__(self) -> bool:
        return bool(self._forms)

    def add(self, secrets: Iterable[str]) -> None:
        forms = {form for secret in secrets for form in _forms(secret)}
        if forms:
            self._forms = sorted({*self._forms, *forms}, key=lambda form: (-len(form), form))

    def text(self, text: str) -> str:
        if not self._forms:
            return text
        found = [form for form in self._forms if form in text]
        spans = [span for form in found for span in _spans(text, form)]
        if CUT in text:
            for end, _ in _spans(text, CUT):
                start = min(_cut_short(text, form, end) for form in self._forms)
                spans += [(start, end)] if start < end else []
        parts, shown = [], 0
        for start, end in sorted(spans):  # where secrets overlap, one mask covers them all
            if shown <= start:
                parts += [text[shown:start], MASK]
            shown = max(shown, end)
        text = "".join([*parts, text[shown:]])
        for form in found:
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
