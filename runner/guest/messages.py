"""The types of what crosses between the host and a sandbox.

The guest imports these for type checking only, since `typing` would slow every fork.
"""

from typing import Any, NotRequired, TypedDict

Frame = list[Any]
"""What a guest sends: a JSON list, with bytes attached where needed.

A snapshot may send these as it starts:

    ["threads"]                         With the descriptor on which threads are asked for.
    ["loading", module, loaded]         It begins to import a package. If that raises, it sends
                                        this again, with the other packages that it has `loaded`.

It then sends one of these, or exits if a package cannot be loaded in advance:

    ["ready"]
    ["broken", message]

A fork first writes its process ID in four bytes, and then sends any number of these:

    ["print", "stdout" or "stderr", text]
    ["log", level, message, fields]
    ["dropped", dropped]
    ["call", number, name, arguments]   See `Answer`.

A fork that rewinds also sends these:

    ["imaged", obstacle]                Once, when it is ready for its first job. If it has no
                                        image, `obstacle` says why, and it makes only one attempt.
    ["rewound"]                         Just before an attempt's last frame, if it has.

An attempt ends with one of these:

    ["stopped", traceback]              Where it was when it was told that its time is up.
    ["done", dropped, None]             The result is attached, as JSON.
    ["done", dropped, "reply"]          The same, for a Reply.
    ["done", dropped, size]             The result was too large to send.
    ["done", dropped, CompileReport]    With no faults, the compiled code is attached.
    ["error", dropped, ErrorReport]

`dropped` counts the log entries that the fork has left out so far.
"""


class ScratchConfig(TypedDict):
    """What a snapshot needs in order to give its runs scratch folders."""

    kept: list[tuple[str, str]]
    """A few wide grants that cover the libraries, and none of the scratch folders."""
    trusted: str
    """A file with the certificate authorities that the host trusts."""
    inspectable: bool
    """Whether its runs must let their own user see their open files, for the host to count."""


class SnapshotConfig(TypedDict):
    """The first message to a snapshot: what it loads, and how it confines itself."""

    path: list[str]
    """The standard library's part of its `sys.path`."""
    package_folders: list[str]
    """The rest."""
    granted: dict[str, frozenset[str]]
    """Each folder of the host's packages, with the names that may be imported from it."""
    modules: list[str]
    """Loaded in advance."""
    packages: list[str]
    """Loaded after those. They are others' code, which may not load in a snapshot."""
    allowed: frozenset[str]
    """The allow-list of modules, as `rules.may_import` reads it."""
    libraries: list[tuple[str, str]]
    """The grants that every run keeps, so that it can import."""
    grants: list[tuple[str, str]]
    """All else that any of its runs may be granted."""
    user: int | None
    """The user to become, if any."""
    bare_fork: bool
    """Whether to fork without Python's after-fork work."""
    landlock: bool
    filter: bytes
    """The snapshot's seccomp filter. Empty where there is no seccomp."""
    is_app: bool
    """Whether its runs are apps', and so have threads."""
    thread_filter: tuple[int, bytes] | None
    """The number of the `seccomp` system call, and the filter that refers threads to the host."""
    scratch: "ScratchConfig | None"
    run_filter: bytes
    """The seccomp filter that each fork adds."""
    must_allow_inspection: bool
    """Whether the host can open a fork's files in /proc only if the fork allows it."""
    size: NotRequired[int]
    """Not sent: the snapshot adds the bytes of its address space once loaded, or 0 if unknown."""


class CompileArguments(TypedDict):
    """The arguments of `language.compile_app`."""

    modules: dict[str, tuple[str, str]]
    """Each module's file name and text."""
    calls: list[str]
    allowed: frozenset[str]
    guarded: bool


class CompileTask(TypedDict):
    """The keys that make a job compile an app, in place of running a handler."""

    task: tuple[str, str]
    """The module and the function to call."""
    arguments: CompileArguments


class CompileReport(TypedDict):
    """What the compiler found in an app."""

    faults: list[tuple[str, str, int, str]]
    """Each one's kind ("syntax" or "security"), file, line and message."""
    imports: list[str]
    """The modules that the app imports from outside itself."""


class JobMessage(TypedDict):
    """What a fork is to run, and its limits."""

    code: bytes
    """Marshalled: the modules, their sources, the top-level names, and whether it is guarded."""
    call: str
    body: bytes
    content_type: str
    iparams: dict[str, Any]
    meta: dict[str, Any]
    seed: str
    body_follows: NotRequired[int]
    """The size of a large body, which is sent as it is after this message."""
    parse_first: NotRequired[bool]
    import_once: NotRequired[bool]
    clock: NotRequired[float]
    env: NotRequired[dict[str, str]]
    secrets: NotRequired[dict[str, str]]
    connections: NotRequired[dict[str, dict[str, Any]]]

    # Every job has these but a rehearsal, which sets no limits.
    memory: NotRequired[int]
    cpu: NotRequired[int]
    background: NotRequired[int]
    """The niceness to run at, or 0."""

    # A run with a scratch folder has these, and one with data files the last too.
    scratch: NotRequired[str]
    temporary: NotRequired[str]
    """The folder for `tempfile`: `scratch`, or one inside it."""
    may_open: NotRequired[bool]
    data_folder: NotRequired[str]

    # A check of the app's import has the first, and runs no handler.
    checked_calls: NotRequired[list[str]]
    watches_import: NotRequired[bool]

    # A snippet with files has these.
    folder: NotRequired[str]
    grants: NotRequired[list[tuple[str, str]]]
    file_bytes: NotRequired[int]

    # A `CompileTask` adds these.
    task: NotRequired[tuple[str, str]]
    arguments: NotRequired[CompileArguments]


class Life(TypedDict):
    """What holds for all the attempts of a fork that rewinds."""

    imports_first: bool
    """Whether to try to take the image after the app's import."""
    is_proven: bool
    """Whether another fork has found that import to be pure."""
    most_memory: int
    most_cpu: int


class OpeningMessage(JobMessage, Life):
    """The first message to such a fork. It has its first job, without the event."""


class Findings(TypedDict):
    """The result of a check of the app's import."""

    faults: list[str]
    """What keeps its functions from being called."""
    obstacle: str | None
    """What keeps it from being imported once for many attempts."""


class DebugJobMessage(JobMessage):
    """A job for the debugger, which compiles the app again without the language layer."""

    modules: dict[str, tuple[str, str]]
    """Each module's path and text."""
    packages: str | None
    """The folder of the app's dependencies."""
    folder_of_app: str


class ErrorSummary(TypedDict):
    """How an exception ends an attempt."""

    kind: str
    message: str
    exit_code: NotRequired[int]
    """For a SystemExit."""
    after: NotRequired[float | None]
    """For a Retry: the seconds to wait."""
    field: NotRequired[str]
    """For a Fail: the iparam that it names."""


class ErrorReport(ErrorSummary):
    """What an "error" frame holds."""

    traceback: str


class RefusalReport(TypedDict):
    """Why the host refused a call. `kind` picks the exception that the handler sees."""

    kind: str
    message: str


class Answer(TypedDict, total=False):
    """The host's answer to a call, sent as `(number, answer)`: a value or a refusal."""

    value: Any
    refusal: RefusalReport
    descriptor: int
    """Not sent: the guest adds the descriptor that came with the answer."""


class ConnectRequest(TypedDict):
    """A socket for the host to relay."""

    host: str
    port: int
    timeout: float | None
    """The seconds that connecting may take."""
    is_http: bool
    """Whether an HTTP client is known to be asking."""


class Connected(TypedDict):
    """The answer to a `ConnectRequest`."""

    connection: int
    is_raw: bool
    """Whether its bytes are passed on as they are. If not, the host reads them as HTTP."""


class DirectRequest(TypedDict):
    """An HTTP call that takes no socket. Its body is attached. Each character stands for a byte."""

    method: str
    scheme: str
    host: str
    port: int
    target: str
    headers: list[tuple[str, str]]
    connect_timeout: float | None
    read_timeout: float | None


class ReplyPart(TypedDict):
    """The answer to a `DirectRequest`, or to a call for more of its reply."""

    head: tuple[int, bytes, list[tuple[bytes, bytes]]] | None
    """In the first part, if a reply has begun: its status, reason and headers."""
    body: bytes
    has_more: bool
    fault: RefusalReport | None
    """In the last part, if the call failed."""


class StateValue(TypedDict):
    """A value from the state. It is wrapped, so that a stored None differs from no value."""

    value: Any


class StepValue(TypedDict):
    """What a finished step returned."""

    value: Any
    awaited: bool
    """Whether the step's function was async."""


class AwaitedEvent(TypedDict):
    """The event that a wait ended with. The guest parses it."""

    body: bytes
    content_type: str


class Decision(TypedDict):
    """What the operator's rules say about an action."""

    allowed: bool
    reason: str
    requires_approval: bool
    rule: str | None
    approval_id: str | None
