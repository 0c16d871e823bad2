"""Records an attempt's calls to the host with their answers, cleared of secrets and credentials."""

import base64
import copy
import re
from collections.abc import Iterable, Iterator
from typing import Any

from runner.model.base import FORMAT
from runner.model.credentials import MAX_LEARNED, credentials_in
from runner.model.events import is_credential
from runner.model.masking import MASK, Masker
from runner.model.text import dumps, loads

MAX_RECORDING = 768 << 10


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


def _credentials_of(entry: dict[str, Any]) -> Iterator[str]:
    yield from credentials_in(entry)
    arguments = entry["arguments"]
    for part in (arguments, entry.get("answer")):
        if not isinstance(part, dict):
            continue
        if entry["call"] == "http":
            yield from _credentials_in_headers(part.get("headers"))
            if "body_base64" in part:
                yield from credentials_in(body_of(part).decode("latin-1"))
        else:  # as in state.set("access_token", ...)
            name = str(arguments.get("key") or arguments.get("name"))
            yield from credentials_in(part.get("value"), name)
    if entry["call"] == "tool":
        yield from credentials_in(entry.get("answer"), str(arguments.get("name")))


def _is_header(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and all(isinstance(x, str) for x in item)


def _credentials_in_headers(headers: Any) -> Iterator[str]:
    for name, value in filter(_is_header, headers if isinstance(headers, list) else ()):
        if name.lower() in ("cookie", "set-cookie"):
            pairs = value.split(";")[: None if name.lower() == "cookie" else 1]
            yield from (text for pair in pairs if len(text := pair.partition("=")[2]) >= 12)
        elif is_credential(name) and not re.search("authenticate|scope", name.lower()):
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

    def finish(self, secrets: Masker, error: Any) -> dict[str, Any]:
        """A token that appears as one anywhere is masked everywhere."""
        calls, cut = self.calls, self.cut
        learned = list(dict.fromkeys(text for entry in calls for text in _credentials_of(entry)))
        if len(learned) > MAX_LEARNED:
            calls, cut = [], True
        masker = copy.copy(secrets)
        masker.add([*learned[:MAX_LEARNED], *self._hidden])
        calls = [cleared(entry, masker) for entry in calls]
        return {"format": FORMAT, "calls": calls, "cut": cut, "error": masker.value(error)}


def cleared(entry: dict[str, Any], masker: Masker) -> dict[str, Any]:
    """Only what the handler or a service wrote is masked: the names around it must stay."""

    def clear(part: Any) -> Any:
        if entry["call"] == "http":
            part = _without_credential_headers(part)
            if isinstance(part, dict) and "body_base64" in part:
                text = masker.text(body_of(part).decode("latin-1"))
                part = part | {"body_base64": base64.b64encode(text.encode("latin-1")).decode()}
        if isinstance(part, dict) and (entry["call"] != "tool" or part is not entry.get("answer")):
            return {name: masker.value(value) for name, value in part.items()}
        return masker.value(part)

    return {name: part if name == "call" else clear(part) for name, part in entry.items()}
