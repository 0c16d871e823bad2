"""What the sandbox is asked to run, and who answers the calls that it makes."""

import secrets
from dataclasses import dataclass, field
from typing import Any, Protocol

from runner.model.outcome import Fault
from runner.model.waits import Wait
from runner.sandbox.libraries import Grant
from runner.sandbox.recipe import Recipe


@dataclass(frozen=True, slots=True)
class Packages:
    """An app's dependencies, unpacked."""

    folder: str
    modules: frozenset[str]


@dataclass(frozen=True, slots=True)
class Program:
    """Compiled code, which only a guest ever opens, and the snapshot that it runs in."""

    code: bytes
    imports: tuple[str, ...]
    recipe: Recipe


@dataclass(frozen=True, slots=True)
class Files:
    """A run's working folder, and what it may read and write."""

    folder: str
    grants: tuple[Grant, ...]
    shared: tuple[Grant, ...]
    """Covers `grants`, and is the same for many runs, so that they share a snapshot."""
    limit: int
    """Bytes in all the writable folders together."""


@dataclass(slots=True)
class Job:
    """One call of a program, with its input and its limits."""

    program: Program
    call: str
    """"module:function", or "module" to run it as a script."""
    timeout: float
    memory: int
    cpu: float | None = None
    body: bytes = b""
    content_type: str = ""
    iparams: dict[str, Any] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] | None = None
    seed: str = field(default_factory=lambda: secrets.token_hex(16))
    clock: float | None = None
    """For playback: the time at which the clock stands."""
    background: bool = False
    """Run at a low priority from the start."""
    files: Files | None = None
    parse_first: bool = False
    """Parse the body before the handler starts, and not on first use."""
    limits_at: str = "limits."
    """The prefix of a limit's name in errors, as in "limits.cpu", to show where it was set."""


class Refusal(Exception):
    """The host's refusal of a call. The handler sees the exception that `kind` stands for."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message


class Interruption(Exception):
    """Ends the attempt during a call, in a way that the handler cannot catch."""

    wait: Wait | None = None

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.fault = Fault(kind=kind, message=message)


class Suspension(Interruption):
    """Stops the handler until its wait is over. It then starts again, in the same attempt."""

    def __init__(self, wait: Wait, message: str) -> None:
        super().__init__(wait.status, message)
        self.wait = wait


class Host(Protocol):
    """Answers a handler's calls. It may raise a Refusal or an Interruption."""

    async def answer(self, call: str, arguments: dict[str, Any], attachment: bytes) -> Any: ...
