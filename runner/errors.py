"""Every error that Hookrunner reports to a person or a calling program."""

from http import HTTPStatus
from typing import Any, ClassVar


def problem_details(status: int, code: str, detail: str) -> dict[str, Any]:
    title = HTTPStatus(status).phrase
    return {"type": f"urn:hookrunner:{code}", "title": title, "status": status, "detail": detail}


class HookrunnerError(Exception):
    """The root. A message names the cause and the fix; `details` go into the problem reply."""

    status: ClassVar[int] = 500
    code: ClassVar[str] = "internal"

    def __init__(self, message: str, /, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.details = details

    @property
    def exit_code(self) -> int:
        """Bad input, unless it is the server that failed."""
        return 3 if self.status >= 500 else 2

    def problem(self) -> dict[str, Any]:
        """As RFC 9457 problem details, which the API and `--json` both give."""
        return problem_details(self.status, self.code, self.message) | self.details


class InvalidInput(HookrunnerError):
    status, code = 400, "invalid-input"

    @classmethod
    def listing(cls, heading: str, faults: list[str]) -> "InvalidInput":
        """One error that names every fault."""
        return cls("\n  ".join([heading, *faults]), faults=faults)


class CodeRefused(InvalidInput):
    """Code that does not compile, or that the language layer refuses. Has `kind` and `faults`."""

    code = "code-refused"


class Unauthorized(HookrunnerError):
    status, code = 401, "unauthorized"


class BudgetExceeded(HookrunnerError):
    status, code, exit_code = 402, "budget-exceeded", 1


class Forbidden(HookrunnerError):
    status, code = 403, "forbidden"


class PolicyDenied(Forbidden):
    code, exit_code = "policy-denied", 1


class ApprovalRequired(Forbidden):
    """Has `approval_id`."""

    code, exit_code = "approval-required", 1


class NotFound(HookrunnerError):
    status, code = 404, "not-found"


class TooSlow(HookrunnerError):
    status, code = 408, "too-slow"


class Conflict(HookrunnerError):
    status, code = 409, "conflict"


class Outdated(Conflict):
    """Another writer got there first."""


class TooLarge(HookrunnerError):
    status, code = 413, "too-large"


class LimitReached(HookrunnerError):
    """A rate or a quota. May have `retry_after`, in seconds."""

    status, code = 429, "limit-reached"


class Unavailable(HookrunnerError):
    """The server, its store or a worker cannot be reached, or the store is full."""

    status, code = 503, "unavailable"


class StoreFull(Unavailable):
    code = "store-full"


class SetupError(HookrunnerError):
    """The machine or the settings do not let Hookrunner start."""

    code, exit_code = "setup", 2


def error_named(code: str, root: type[HookrunnerError] = HookrunnerError) -> type[HookrunnerError]:
    """The class with this `code`, for raising an error again on the far side of a connection."""
    classes = [root]
    for each in classes:
        if each.code == code:
            return each
        classes.extend(each.__subclasses__())
    return root
