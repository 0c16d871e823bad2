"""An attempt's calls to the host with their answers, as they are stored and played back."""

import base64
from typing import Any, NotRequired, TypedDict

MAX_RECORDING = 768 << 10
UNRECORDED = "unrecorded"
"""The kind of the fault that ends playback at a call with no known answer."""


class Ending(TypedDict):
    """Why a call was refused or interrupted."""

    kind: str
    message: str


class RecordedCall(TypedDict):
    """One call. It has one of the last four keys, which says how it ended."""

    call: str
    arguments: dict[str, Any]
    of_import: NotRequired[bool]
    """An earlier attempt made it, in an import that this one shared."""
    answer: NotRequired[Any]
    refusal: NotRequired[Ending]
    interruption: NotRequired[Ending]
    unanswered: NotRequired[bool]


class Recording(TypedDict):
    """The calls that one attempt made, in order, and its error if it had one."""

    format: int
    calls: list[RecordedCall]
    cut: bool
    """Later calls were left out, at the size limit."""
    error: dict[str, Any] | None


def body_fields(data: bytes) -> dict[str, str]:
    """Bytes as `body` where they are text, so that people can read them, else as `body_base64`."""
    if not data:
        return {}
    try:
        return {"body": data.decode()}
    except UnicodeError:
        return {"body_base64": base64.b64encode(data).decode()}


def body_of(fields: dict[str, Any]) -> bytes:
    if "body_base64" in fields:
        return base64.b64decode(fields["body_base64"])
    return str(fields.get("body", "")).encode("utf-8", "replace")
