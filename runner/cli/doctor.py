"""`doctor`. It tries each layer in a real sandbox, and does not go by version numbers."""

import asyncio
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

from runner.cli.options import Json
from runner.cli.output import say, show_json
from runner.errors import HookrunnerError, SetupError
from runner.guest.channel import MAX_THREADS
from runner.guest.kernel import landlock_version
from runner.model.health import BLOCKING, MAX_SKEW, describe_skew
from runner.model.rule_checks import review_rules
from runner.model.rules import read_rules
from runner.model.runs import Lane
from runner.runtime.toolbox import load_tools
from runner.sandbox.executor import Executor
from runner.sandbox.job import AppNeeds, Job
from runner.sandbox.layers import libc_problem, missing_layers, rewinding_problem
from runner.sandbox.reuse import BUSY_ATTEMPTS
from runner.service import folder
from runner.settings import CONNECTION, Settings, load_settings
from runner.store.nats import binary

Status = Literal["ok", "warning", "failed"]


class Check(NamedTuple):
    """One line of the report."""

    name: str
    status: Status
    detail: str


class Confinement(TypedDict):
    """What the probe saw from inside a sandbox: whether each layer held, and its user ID."""

    seccomp: bool
    landlock: bool
    limits: bool
    oom_score: bool
    capabilities: bool
    threads: bool
    scratch: bool
    user: int


_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}
_SERVER_TIMEOUT = 5
_PROBE_TIMEOUT = 20
_PROBE_MEMORY = 256 * 1024 * 1024
_STILL_ROOT = (
    "sandboxes keep root's user ID, with no capabilities, since no other user can read this Python "
    "or Hookrunner. Run as an ordinary user, or install both where all can read them"
)
_OOM_SCORE_NOT_RAISED = (
    "sandboxes cannot write /proc/self/oom_score_adj, so when memory runs out the kernel may kill "
    "the service before them. Mount /proc writable, and let any security profile allow that file"
)
_NO_THREADS = (
    "apps cannot start threads. Bounding them takes seccomp's notifications, which a container's "
    "runtime may have taken for itself, and a /proc that is mounted without hidepid"
)
_NO_REWINDING = (
    "a process did not rewind. That takes a /proc that is mounted without hidepid, and Hookrunner "
    "on a file system that is mounted without noexec"
)
_REWIND_PROBE = "seen = []\ndef handler(payload):\n    seen.append(1)\n    return len(seen)"
_LANGUAGE_PROBE = "getattr(len, '__se' + 'lf__')"
_KERNEL_PROBE = """
import _socket, _thread, ctypes, os, resource, sys

def denied(act):
    try:
        act()
    except PermissionError:
        return True
    return False

def has_no_capabilities():
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "capget"):
        return False
    capability_version_3 = 0x20080522
    header = (ctypes.c_uint32 * 2)(capability_version_3, 0)
    sets = (ctypes.c_uint32 * 6)()
    return libc.capget(header, sets) == 0 and not any(sets)

def fork():
    if os.fork() == 0:
        os._exit(0)

def starts_a_thread():
    try:
        return bool(_thread.start_new_thread(int, ()))
    except RuntimeError:
        return False

def handler(payload):
    return {
        "seccomp": denied(_socket.socket) and denied(fork),
        "landlock": denied(lambda: os.listdir("/")),
        "limits": resource.getrlimit(resource.RLIMIT_AS)[0] > 0,
        "oom_score": sys.modules["runner.guest.kernel"].oom_score_is_raised,
        "capabilities": has_no_capabilities(),
        "threads": starts_a_thread(),
        "scratch": "HOME" in os.environ and not denied(lambda: open("probe", "w").close()),
        "user": os.getuid(),
    }
"""


async def _probe_kernel(unguarded: Executor) -> Confinement:
    program = await unguarded.compile(
        {"handler": ("probe.py", _KERNEL_PROBE)}, needs=AppNeeds(extended=True)
    )
    outcome = await unguarded.run(Job(program, "handler:handler", _PROBE_TIMEOUT, _PROBE_MEMORY))
    if outcome.error is not None:
        raise SetupError(outcome.error.message)
    confinement: Confinement = outcome.result
    return confinement


async def _probe_language(guarded: Executor) -> bool:
    """Whether the language layer refuses a private attribute that is named at run time."""
    program = await guarded.compile({"script": ("probe.py", _LANGUAGE_PROBE)})
    outcome = await guarded.run(Job(program, "script", _PROBE_TIMEOUT, _PROBE_MEMORY))
    return outcome.error is not None and outcome.error.kind == "security"


async def _probe() -> tuple[Confinement, bool]:
    async with Executor(guarded=False) as unguarded, Executor() as guarded:
        confinement = await _probe_kernel(unguarded)
        language_held = await _probe_language(guarded)
        return confinement, language_held


async def _rewinds() -> bool:
    """Whether a busy installation's attempt gets a process that has rewound, in a fresh state."""
    async with Executor(cores=1) as executor:
        program = await executor.compile({"handler": ("probe.py", _REWIND_PROBE)})
        owner = Lane("doctor", "probe", "probe")
        job = Job(program, "handler:handler", _PROBE_TIMEOUT, _PROBE_MEMORY, owner=owner)
        outcomes = [await executor.run(job) for _ in range(2 * BUSY_ATTEMPTS + 2)]
    return any(each.was_rewound and each.result == 1 for each in outcomes)


def _check_rewinding(settings: Settings) -> tuple[Status, str]:
    if not settings.reuse_processes:
        return "ok", "off, by `reuse_processes`: every attempt is a fork"
    problem = rewinding_problem()
    if problem is None and asyncio.run(_rewinds()):
        return "ok", "a busy installation's attempts share a process that rewinds"
    return "warning", f"every attempt is a fork, which is slower: {problem or _NO_REWINDING}"


def _check_layer(layer: str, held: bool, protection: str, settings: Settings) -> Check:
    if held:
        return Check(layer, "ok", protection)
    excused = sys.platform != "linux" or layer in settings.allow_missing_layers
    reason = missing_layers().get(layer, "it loaded, but did not hold")
    return Check(layer, "warning" if excused else "failed", reason)


def _sandbox_checks(settings: Settings) -> Iterator[Check]:
    if problem := libc_problem():
        yield Check("libc", "failed", problem)
    try:
        confinement, language_held = asyncio.run(_probe())
    except HookrunnerError as error:
        yield Check("sandbox", "failed", error.message)
        return
    status: Status = "ok" if language_held else "failed"
    yield Check("language", status, "RestrictedPython, with a module allow-list")

    protection = "no sockets, processes or signals"
    yield _check_layer("seccomp", confinement["seccomp"], protection, settings)
    protection = f"no files beyond the libraries (version {landlock_version()})"
    yield _check_layer("landlock", confinement["landlock"], protection, settings)

    if confinement["limits"]:
        yield Check("limits", "ok", "time, CPU and memory")
    else:
        yield Check("limits", "warning", "no memory limit here")

    if confinement["oom_score"]:
        yield Check("oom-score", "ok", "when memory runs out, the kernel kills sandboxes first")
    elif sys.platform == "linux":
        yield Check("oom-score", "warning", _OOM_SCORE_NOT_RAISED)

    if confinement["threads"]:
        yield Check("threads", "ok", f"up to {MAX_THREADS} in a run")
    else:
        yield Check("threads", "warning", _NO_THREADS)

    if confinement["scratch"]:
        yield Check("scratch", "ok", "a private folder for each attempt")
    else:
        yield Check(
            "scratch", "warning", "runs cannot write files: set TMPDIR to a writable folder"
        )

    yield Check("rewinding", *_check_rewinding(settings))

    user = confinement["user"]
    if user != 0:
        yield Check("privileges", "ok", f"user {user}, with no capabilities and no way to gain any")
    elif confinement["capabilities"]:
        yield Check("privileges", "warning", _STILL_ROOT)
    else:
        yield Check("privileges", "failed", _STILL_ROOT)


def _check_nats(settings: Settings) -> tuple[Status, str]:
    if settings.nats_url is not None:
        return "ok", "your own, by `nats_url`"
    if path := binary.find(settings):
        return _check_nats_binary(path, settings)
    if settings.fetch_nats:
        return "warning", "none yet; `serve` will fetch one"
    return "failed", "none, and `fetch_nats` is off"


def _check_nats_binary(path: Path, settings: Settings) -> tuple[Status, str]:
    version = binary.version_of(path)
    found = f"{binary.show_version(version)} at {path}"
    faults = binary.faults_of(version)
    if faults is None:
        return "ok", found
    if binary.may_fetch(settings):
        return "warning", f"{found}. {faults} `serve` will try to fetch a newer one."
    return "warning", f"{found}. {faults}"


def _check_data(settings: Settings) -> tuple[Status, str]:
    folder_and_parents = (settings.data, *settings.data.resolve().parents)
    nearest = next(path for path in folder_and_parents if path.exists())
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return "ok", str(settings.data)
    return "failed", f"{nearest} is not a folder that you can write to"


def _check_tools(settings: Settings) -> tuple[Status, str]:
    return "ok", ", ".join(load_tools(settings.tools)) or "none"


def _check_rules(settings: Settings) -> tuple[Status, str]:
    file = settings.policy_file
    if file is None:
        return "ok", "no `policy_file`"
    text = settings.policy_text()
    rules = read_rules(text, str(file))
    if warnings := review_rules(text, str(file)).all:
        return "warning", "a rule may never apply. " + " ".join(warnings)
    own_rules = rules[:-1]  # The last one is the default rule, which is not in the file.
    return "ok", f"{len(own_rules)} in {file}"


def _check_server(settings: Settings) -> tuple[Status, str]:
    from runner.client import Client

    if settings.url is None and not (settings.data / CONNECTION).exists():
        return "ok", "none is set up here"
    try:
        with Client(timeout=_SERVER_TIMEOUT) as client:
            return "ok", f"reached, with the role {client.me().role}"
    except HookrunnerError as error:
        status: Status = "failed" if settings.url else "warning"
        return status, error.message


_SETUP_CHECKS = {
    "nats-server": _check_nats,
    "data": _check_data,
    "tools": _check_tools,
    "rules": _check_rules,
    "server": _check_server,
}


def _setup_checks(settings: Settings) -> Iterator[Check]:
    for name, check in _SETUP_CHECKS.items():
        try:
            status, detail = check(settings)
            yield Check(name, status, detail)
        except (HookrunnerError, OSError) as error:
            yield Check(name, "failed", str(error))


def _store_checks(settings: Settings) -> Iterator[Check]:
    """Of the operator's own NATS, or of the one that a service on this data folder is using."""
    try:
        if settings.nats_url is not None:
            url: str | None = settings.nats_url.get_secret_value()
        else:
            url = folder.nats_url_in(settings.data) if folder.is_locked(settings.data) else None
    except OSError as error:
        yield Check("store", "warning", f"not looked at: {error}")
        return
    if url is None:
        return
    from runner.store.checkup import check_up

    try:
        checkup = asyncio.run(check_up(settings, url))
    except HookrunnerError as error:
        yield Check("store", "failed", error.message)
        return
    found = f"reached, on NATS {binary.show_version(checkup.version)}"
    faults = binary.faults_of(checkup.version)
    yield Check("store", "warning", f"{found}. {faults}") if faults else Check("store", "ok", found)
    yield _check_clock(checkup.skew)
    for pulse in checkup.pulses:
        for kind, message in pulse.troubles.items():
            status: Status = "failed" if kind in BLOCKING else "warning"
            yield Check(kind, status, f"the {pulse.name}: {message}")


def _check_clock(skew: float | None) -> Check:
    if skew is None:
        return Check("clock", "ok", "not compared, since the store has not been made yet")
    if abs(skew) > MAX_SKEW:
        return Check("clock", "warning", f"skew: this machine's is {describe_skew(skew)}. Use NTP.")
    return Check("clock", "ok", f"a skew of {abs(skew):.2f} seconds from the store's")


def doctor(*, as_json: Json = False) -> int:
    """Say which sandbox layers work here, and what is wrong with the set-up."""
    settings = load_settings()
    checks = [*_sandbox_checks(settings), *_setup_checks(settings), *_store_checks(settings)]
    healthy = all(check.status != "failed" for check in checks)
    if as_json:
        show_json({"ok": healthy, "checks": [check._asdict() for check in checks]})
    else:
        for check in checks:
            say((f"{check.status:<8}", _COLOURS[check.status]), f"{check.name:<12}", check.detail)
    return 0 if healthy else 1
