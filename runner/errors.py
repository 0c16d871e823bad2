"""Every error that Hookrunner reports to a person or a calling program."""

from http import HTTPStatus
from typing import Any, ClassVar


def problem_details(status: int, code: str, detail: str) -> dict[str, Any]:
    title = HTTPStatus(status).phrase
    return {"type": f"urn:hookrunner:{code}", "title": title, "status": status, "detail": detail}


class HookrunnerError(Exception):
    """The base of all our errors.

    A message names the cause and the fix. `details` go into the problem reply.
    """

    status: ClassVar[int] = 500
    code: ClassVar[str] = "internal"

    def __init__(self, message: str, /, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.details = details

    @property
    def exit_code(self) -> int:
        """The command line's exit code: 3 if the server failed, and 2 for bad input."""
        return 3 if self.status >= 500 else 2

    def problem(self) -> dict[str, Any]:
        """The error as RFC 9457 problem details, which the API and `--json` both give."""
        return problem_details(self.status, self.code, self.message) | self.details


class InvalidInput(HookrunnerError):
    status = 400
    code = "invalid-input"

    @classmethod
    def listing(cls, heading: str, faults: list[str], **details: Any) -> "InvalidInput":
        """One error that names every fault."""
        return cls("\n  ".join([heading, *faults]), faults=faults, **details)


class CodeRefused(InvalidInput):
    """Code that does not compile, or that the language layer refuses. Has `kind` and `faults`."""

    code = "code-refused"


class Unauthorized(HookrunnerError):
    status = 401
    code = "unauthorized"


class BudgetExceeded(HookrunnerError):
    status = 402
    code = "budget-exceeded"
    exit_code = 1


class Forbidden(HookrunnerError):
    status = 403
    code = "forbidden"


class PolicyDenied(Forbidden):
    code = "policy-denied"
    exit_code = 1


class ApprovalRequired(Forbidden):
    """The action must be approved first. Has `approval_id`."""

    code = "approval-required"
    exit_code = 1


class NotFound(HookrunnerError):
    status = 404
    code = "not-found"


class MethodNotAllowed(HookrunnerError):
    status = 405
    code = "method-not-allowed"


class TooSlow(HookrunnerError):
    status = 408
    code = "too-slow"


class Conflict(HookrunnerError):
    status = 409
    code = "conflict"


class Outdated(Conflict):
    """Another writer got there first."""


class TooLarge(HookrunnerError):
    status = 413
    code = "too-large"


class LimitReached(HookrunnerError):
    """A rate limit or a quota was reached. May have `retry_after`, in seconds."""

    status = 429
    code = "limit-reached"


class Unavailable(HookrunnerError):
    """The server, its store or a worker cannot be reached, or the store is full."""

    status = 503
    code = "unavailable"


class StoreFull(Unavailable):
    code = "store-full"


class SetupError(HookrunnerError):
    """The machine or the settings do not let Hookrunner start."""

    code = "setup"
    exit_code = 2


def error_named(code: str, root: type[HookrunnerError] = HookrunnerError) -> type[HookrunnerError]:
    """The class with this `code`, for raising an error again on the far side of a connection."""
    classes = [root]
    for each in classes:
        if each.code == code:
            return each
        classes.extend(each.__subclasses__())
    return root
