"""What the API process and a worker's bench send each other.

The other process may be of an older release, so no name or key here may change.
"""

from typing import Any, Literal, NotRequired, TypedDict

Command = Literal["ping", "drop", "execute", "stop", "packages", "list", "read", "write", "delete"]
"""What a request asks of the bench. It is sent as `do`, beside the sandbox's `id`."""


class OrderEvent(TypedDict):
    """The event that an execution's handler is called with."""

    type: str
    source: str
    id: str
    content_type: str
    headers: dict[str, str]
    query: NotRequired[dict[str, Any]]
    correlation_id: str
    blob: str
    """The name of the transfer that holds the body."""


class AppTrial(TypedDict):
    """The deployed app of which an execution's code is one module."""

    version: dict[str, Any]
    """A stored Version."""
    file: str
    """The one that the code takes the place of."""
    call: str
    tools: list[str]


class ExecuteOrder(TypedDict):
    """The code that an `execute` request runs, and what that code is given."""

    code: str
    timeout: float
    iparams: dict[str, Any]
    execution: str
    """The ID by which a `stop` request names this execution."""
    event: OrderEvent | None
    """None runs the code as a script."""
    policy: dict[str, Any]
    wheels: list[str]
    deletes: bool
    """Whether the code may delete files."""
    app: NotRequired[AppTrial]


class EndingError(TypedDict):
    """Why an execution failed."""

    kind: str
    message: str
    traceback: NotRequired[str | None]


class Ending(TypedDict):
    """The answer to an `execute` request, which follows the last line of output."""

    result: Any
    error: EndingError | None
    exit_code: int
    dropped: NotRequired[int]
    """How many lines were past the log limits."""
    pictures: NotRequired[list[str]]
    """The paths of the pictures that the execution made or changed."""
