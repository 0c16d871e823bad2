"""The types of what crosses between the host and a sandbox.

The guest imports these for type checking only, since `typing` would slow every fork.
"""

from typing import Any, NotRequired, TypedDict


class JobMessage(TypedDict):
    """What a fork is to run, and its limits."""

    code: bytes
    call: str
    body: bytes
    content_type: str
    iparams: dict[str, Any]
    meta: dict[str, Any]
    seed: str
    memory: int
    cpu: int
    background: int
    """The niceness to run at, or 0."""
    parse_first: NotRequired[bool]
    clock: NotRequired[float]
    env: NotRequired[dict[str, str]]
    folder: NotRequired[str]
    grants: NotRequired[list[tuple[str, str]]]
    file_bytes: NotRequired[int]


class HttpRequest(TypedDict):
    """Its body is sent as the frame's attachment."""

    method: str
    url: str
    headers: list[tuple[str, str]]
    timeout: float | None


class HttpReply(TypedDict):
    status: int
    reason: str
    headers: list[list[str]]
    body: bytes


class StateValue(TypedDict):
    """Wrapped, so that a stored None differs from no value."""

    value: Any


class StepValue(TypedDict):
    value: Any
    awaited: bool
    """Whether the step's function was async."""


class Decision(TypedDict):
    allowed: bool
    reason: str
    requires_approval: bool
    rule: str | None
    approval_id: str | None
