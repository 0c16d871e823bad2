"""What the sandbox is asked to run, and who answers the calls that it makes."""

import hashlib
import socket
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any, Protocol

from runner.model.names import digest
from runner.model.outcome import Fault
from runner.model.runs import Lane
from runner.model.waits import Wait
from runner.sandbox.libraries import Grant
from runner.sandbox.recipe import Recipe


@dataclass(frozen=True, slots=True)
class Packages:
    """An app's dependencies, unpacked."""

    folder: str
    modules: frozenset[str]


@dataclass(frozen=True, slots=True)
class DataFiles:
    """What a run finds in its app's folder: the data files, and the source beside them."""

    files: Mapping[str, bytes]
    tag: str
    """The same for the same files."""

    @classmethod
    def of(cls, files: Mapping[str, bytes]) -> "DataFiles":
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        return cls(files, digest(sorted(hashes.items())))


@dataclass(frozen=True, slots=True)
class AppNeeds:
    """What an app asks of the sandbox. Code that is no app's has no threads and none of these."""

    extended: bool = False
    """The everyday standard library."""
    raw_connections: bool = False
    data: DataFiles | None = None

    @property
    def opens_files(self) -> bool:
        return self.extended or self.data is not None


@dataclass(frozen=True, slots=True)
class Program:
    """Compiled code, which only a guest ever opens, and the snapshot that it runs in."""

    code: bytes
    imports: tuple[str, ...]
    recipe: Recipe
    needs: AppNeeds | None = None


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
    is_callers_timeout: bool = False
    """The timeout is what was left of an `invoke`'s."""
    iparams: dict[str, Any] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    connections: dict[str, dict[str, Any]] = field(default_factory=dict)
    env: dict[str, str] | None = None
    seed: str = field(default_factory=lambda: token_hex(16))
    clock: float | None = None
    """For playback: the time at which the clock stands."""
    background: bool = False
    """Run at a low priority from the start."""
    files: Files | None = None
    parse_first: bool = False
    """Parse the body before the handler starts, and not on first use."""
    checked_calls: list[str] | None = None
    """Only import the app. The result is `Findings`, with what keeps these from being called."""
    watches_import: bool = False
    """Have those findings say too whether the import is pure."""
    owner: Lane | None = None
    """Its installation. Only a job that has one may share a process with others of the same."""
    import_once: bool = False
    import_heir: "ImportHeir | None" = None
    excused_seconds: Callable[[], float] = float
    """How much of its time so far does not count towards `timeout`."""
    limits_at: str = "limits."
    """The prefix of a limit's name in errors, as in "limits.cpu", to show where it was set."""


class ImportHeir(Protocol):
    """Hands what a host learned during an import on to the later attempts that share the import."""

    def import_effects(self) -> object: ...

    def inherit(self, effects: Any) -> None: ...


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


@dataclass(frozen=True, slots=True)
class Handover:
    """An answer after which the host has more to do, such as to serve the socket that it gives."""

    value: Any
    socket: socket.socket | None
    serve: Callable[[], Awaitable[None]]
    """It is cancelled when the attempt ends, and may raise as a host may."""


class Host(Protocol):
    """Answers a handler's calls, with a value or a Handover. May raise Refusal or Interruption."""

    async def answer(self, call: str, arguments: dict[str, Any], attachment: bytes) -> Any: ...
