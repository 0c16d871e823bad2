"""`doctor`. It tries each layer in a real sandbox, and does not go by version numbers."""

import asyncio
import os
import sys
from collections.abc import Iterator
from typing import Any

from runner.cli.options import Json
from runner.cli.output import say, show_json
from runner.errors import HookrunnerError, SetupError
from runner.guest.kernel import landlock_version
from runner.model.rules import read_rules
from runner.runtime.toolbox import load_tools
from runner.sandbox.executor import Executor
from runner.sandbox.job import Job
from runner.sandbox.layers import missing_layers
from runner.settings import CONNECTION, Settings, load_settings
from runner.store.nats import binary

Check = tuple[str, str, str]
"""What was looked at; ok, warning or failed; and the details."""

_STILL_ROOT = (
    "sandboxes keep root's user ID, with no capabilities, since no other user can read this Python "
    "or Hookrunner. Run as an ordinary user, or install both where all can read them"
)
_PROBE = """
import ctypes, os, resource, socket

def denied(act):
    try:
        act()
    except PermissionError:
        return True
    return False

def handler(payload):
    sets = (ctypes.c_uint32 * 6)()
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    read = hasattr(libc := ctypes.CDLL(None), "capget") and libc.capget(header, sets) == 0
    return {
        "seccomp": denied(socket.socket) and denied(lambda: os.fork() or os._exit(0)),
        "landlock": denied(lambda: os.listdir("/")),
        "limits": resource.getrlimit(resource.RLIMIT_AS)[0] > 0,
        "capabilities": read and not any(sets),
        "user": os.getuid(),
    }
"""


async def _probe() -> tuple[dict[str, Any], bool]:
    async with Executor(guarded=False) as bare, Executor() as guarded:
        program = await bare.compile({"handler": ("probe.py", _PROBE)})
        outcome = await bare.run(Job(program, "handler:handler", 20, 256 << 20))
        if outcome.error is not None:
            raise SetupError(outcome.error.message)
        program = await guarded.compile({"script": ("probe.py", "getattr(len, '__se' + 'lf__')")})
        refused = (await guarded.run(Job(program, "script", 20, 256 << 20))).error
        return outcome.result, refused is not None and refused.kind == "security"


def _sandbox(settings: Settings) -> Iterator[Check]:
    try:
        seen, language = asyncio.run(_probe())
    except HookrunnerError as error:
        yield "sandbox", "failed", error.message
        return
    yield "language", "ok" if language else "failed", "RestrictedPython, with a module allow-list"
    for layer, stops in (
        ("seccomp", "no sockets, processes or signals"),
        ("landlock", f"no files beyond the libraries (version {landlock_version()})"),
    ):
        excused = sys.platform != "linux" or layer in settings.allow_missing_layers
        why = missing_layers().get(layer, "it loaded, but did not hold")
        if seen[layer]:
            yield layer, "ok", stops
        else:
            yield layer, "warning" if excused else "failed", why
    if seen["limits"]:
        yield "limits", "ok", "time, CPU and memory"
    else:
        yield "limits", "warning", "no memory limit here"
    if user := seen["user"]:
        yield "privileges", "ok", f"user {user}, with no capabilities and no way to gain any"
    else:
        yield "privileges", "warning" if seen["capabilities"] else "failed", _STILL_ROOT


def _setup(settings: Settings) -> Iterator[Check]:
    def nats() -> tuple[str, str]:
        if settings.nats_url is not None:
            return "ok", "your own, by `nats_url`; `serve` checks it at start"
        if found := binary.find(settings):
            return "ok", f"{'.'.join(map(str, binary.version_of(found)))} at {found}"
        if settings.fetch_nats:
            return "warning", "none yet; `serve` will fetch one"
        return "failed", "none, and `fetch_nats` is off"

    def data() -> tuple[str, str]:
        nearest = next(
            each for each in (settings.data, *settings.data.resolve().parents) if each.exists()
        )
        if nearest.is_dir() and os.access(nearest, os.W_OK):
            return "ok", str(settings.data)
        return "failed", f"{nearest} is not a folder that you can write to"

    def tools() -> tuple[str, str]:
        return "ok", ", ".join(load_tools(settings.tools)) or "none"

    def rules() -> tuple[str, str]:
        if (file := settings.policy_file) is None:
            return "ok", "no `policy_file`"
        return "ok", f"{len(read_rules(settings.policy_text(), str(file))) - 1} in {file}"

    def server() -> tuple[str, str]:
        from runner.client import Client

        if settings.url is None and not (settings.data / CONNECTION).exists():
            return "ok", "none is set up here"
        try:
            with Client(timeout=5) as client:
                return "ok", f"reached, with the role {client.me().role}"
        except HookrunnerError as error:
            return "failed" if settings.url else "warning", error.message

    for name, look in (
        ("nats-server", nats),
        ("data", data),
        ("tools", tools),
        ("rules", rules),
        ("server", server),
    ):
        try:
            yield name, *look()
        except (HookrunnerError, OSError) as error:
            yield name, "failed", str(error)


def doctor(*, as_json: Json = False) -> int:
    """Say which sandbox layers work here, and what is wrong with the set-up."""
    settings = load_settings()
    checks = [*_sandbox(settings), *_setup(settings)]
    healthy = all(status != "failed" for _, status, _ in checks)
    if as_json:
        listed = [dict(zip(("name", "status", "detail"), x, strict=True)) for x in checks]
        show_json({"ok": healthy, "checks": listed})
    else:
        for name, status, detail in checks:
            colour = {"ok": "green", "warning": "yellow"}.get(status, "red")
            say((f"{status:<8}", colour), f"{name:<12}", detail)
    return 0 if healthy else 1
