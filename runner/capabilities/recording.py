"""Records an attempt's calls to the host with their answers, cleared of secrets and credentials."""

import base64
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote_plus

from runner.model.base import FORMAT, dumps, loads
from runner.model.events import is_credential
from runner.model.masking import MASK, Masker

MAX_RECORDING = 768 << 10
_MAX_LEARNED = 200
_NAME = (
    r"(?:token|secret|password|passwd|api[_-]?key|access[_-]?key|secret[_-]?key|private[_-]?key"
    r"|authorization|credentials?|cookie|jwt|bearer|signature)"
)
_CREDENTIAL_NAME = re.compile(_NAME + "$", re.I)
_IN_TEXT = (
    re.compile(_NAME + r'"\s{0,9}:\s{0,9}"((?:[^"\\]|\\.){4,8192})"', re.I),
    re.compile(rf"(?:{_NAME}|[?&]key)=([^&\s\"';<]{{4,8192}})", re.I),
    re.compile(_NAME + r">([^<\s]{4,8192})</", re.I),
    re.compile(r"://[^/@\s:]{0,200}:([^/@\s]{4,200})@"),
    re.compile(
        r"\b((?:eyJ[\w-]{8,4096}\.[\w-]{8,8192}\.|[sr]k_(?:live|test)_|xox[a-z]-|gh[opsur]_|whsec_)[\w-]{8,4096})"
    ),
)


def body_fields(data: bytes, name: str = "body") -> dict[str, str]:
    """Bytes in a form that people can read where possible."""
    try:
        return {name: data.decode()} if data else {}
    except UnicodeError:
        return {f"{name}_base64": base64.b64encode(data).decode()}


def body_of(fields: dict[str, Any], name: str = "body") -> bytes:
    if f"{name}_base64" in fields:
        return base64.b64decode(fields[f"{name}_base64"])
    return str(fields.get(name, "")).encode("utf-8", "replace")


def _credentials_in(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, str):
        if _CREDENTIAL_NAME.search(name):
            yield value
        for pattern in _IN_TEXT:
            for found in pattern.findall(value):
                yield from (found, unquote_plus(found))
    elif isinstance(value, dict):
        for key, item in value.items():
            if key == "headers" and isinstance(item, list) and name in ("arguments", "answer"):
                yield from _credentials_in_headers(item)
            yield from _credentials_in(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _credentials_in(item, name)


def _is_header(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and all(isinstance(x, str) for x in item)


def _credentials_in_headers(headers: list[Any]) -> Iterator[str]:
    for name, value in filter(_is_header, headers):
        if name.lower() in ("cookie", "set-cookie"):
            pairs = value.split(";")[: None if name.lower() == "cookie" else 1]
            yield from (text for pair in pairs if len(text := pair.partition("=")[2]) >= 12)
        elif is_credential(name) and "authenticate" not in name.lower():
            yield from (text for text in [value.rpartition(" ")[2]] if len(text) >= 8)


def _without_credential_headers(part: Any) -> Any:
    if not isinstance(part, dict) or not isinstance(part.get("headers"), list):
        return part

    def hide(name: str, value: str) -> str:
        if name.lower() == "set-cookie":  # still a cookie, so that the session works in playback
            return re.sub(r"=[^;]*", f"={MASK}", value, count=1)
        return MASK if is_credential(name) else value

    return part | {"headers": [[k, hide(k, v)] for k, v in filter(_is_header, part["headers"])]}


class Recorder:
    """`hidden` is text to mask here, though not in the logs."""

    def __init__(self, hidden: Iterable[str] = ()) -> None:
        self.calls: list[dict[str, Any]] = []
        self.cut = False
        self._hidden = hidden
        self._size = 0

    def add(
        self, call: str, arguments: dict[str, Any], body: bytes, ending: dict[str, Any]
    ) -> None:
        """`ending` is the `answer`, the `refusal` or the `interruption`."""
        answer = ending.get("answer")
        reply = answer["body"] if call == "http" and answer else b""
        if self.cut or self._size + len(body) + len(reply) > MAX_RECORDING:
            self.cut = True
            return
        if call == "http" and answer:
            ending = {
                "answer": {k: v for k, v in answer.items() if k != "body"} | body_fields(reply)
            }
        entry = dumps({"call": call, "arguments": arguments | body_fields(body), **ending})
        self._size += len(entry)
        self.cut = self._size > MAX_RECORDING
        if not self.cut:
            self.calls.append(loads(entry))

    def masker(self, secrets: Masker) -> "Both":
        """A token that appears as one anywhere is masked everywhere."""
        learned = list(dict.fromkeys(_credentials_in(self.calls)))
        if len(learned) > _MAX_LEARNED:  # too many to mask in good time, so keep none of it
            self.calls, self.cut, learned = [], True, learned[:_MAX_LEARNED]
        return Both(secrets, Masker([*learned, *self._hidden]))

    def cleared(self, masker: "Both") -> list[dict[str, Any]]:
        return [_clear(entry, masker) for entry in self.calls]

    def finish(self, secrets: Masker, error: Any) -> dict[str, Any]:
        masker = self.masker(secrets)
        calls = self.cleared(masker)
        return {"format": FORMAT, "calls": calls, "cut": self.cut, "error": masker.value(error)}


class Both:
    def __init__(self, *maskers: Masker) -> None:
        self._maskers = maskers

    def value(self, value: Any) -> Any:
        for masker in self._maskers:
            value = masker.value(value)
        return value


def _clear(entry: dict[str, Any], masker: Both) -> dict[str, Any]:
    """Only what the handler or a service wrote is masked: the names around it must stay."""

    def clear(part: Any) -> Any:
        if entry["call"] == "http":
            part = _without_credential_headers(part)
            if isinstance(part, dict) and "body_base64" in part:
                text = masker.value(body_of(part).decode("latin-1"))
                part = part | {"body_base64": base64.b64encode(text.encode("latin-1")).decode()}
        if isinstance(part, dict) and (entry["call"] != "tool" or part is not entry.get("answer")):
            return {name: masker.value(value) for name, value in part.items()}
        return masker.value(part)

    return {name: part if name == "call" else clear(part) for name, part in entry.items()}
