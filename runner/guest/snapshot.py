"""A warm interpreter that confines itself, loads its modules, and then only forks.

It never sees app code or tenant data: a job goes straight to a fork, over the fork's own socket.
"""

from __future__ import annotations

import _signal
import _socket
import gc
import os
import resource
import sys
import time

from runner.guest import attempt, chance, channel, guards, http, kernel, output
from runner.guest.modules import Adapters, Granted
from runner.guest.rehearsal import fill_gaps, rehearse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_MAX_DESCRIPTORS = 64


def _run_inline(asyncio: Any) -> None:
    """A run has one thread, so `to_thread` calls its function on the spot."""

    def run_in_executor(loop: Any, executor: object, function: Any, *arguments: Any) -> Any:
        future = loop.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    asyncio.BaseEventLoop.run_in_executor = run_in_executor


def _no_system_types(mimetypes: Any) -> None:
    mimetypes.knownfiles.clear()  # they can be seen but not read, which it does not expect


def _warm_pydantic(pydantic: Any) -> None:
    """pydantic loads most of itself, and searches for plugins, when the first model is made."""
    vars(__import__("pydantic.plugin._loader", fromlist=["_plugins"]))["_plugins"] = {}
    pydantic.create_model("Warm", name=(str, pydantic.Field("")))().model_dump(mode="json")


ADAPTERS = {
    "logging": output.capture_logging,
    "random": chance.seed_random,
    "uuid": chance.seed_uuid,
    "operator": guards.guard_operator,
    "asyncio": _run_inline,
    "mimetypes": _no_system_types,
    "pydantic": _warm_pydantic,
    "http.client": http.adapt_http_client,
    "urllib.request": http.adapt_urllib,
    "urllib3": http.adapt_urllib3,
    "httpx": http.adapt_httpx,
}


def _give_a_home() -> None:
    """API clients look for their settings under `~`. They cope with an empty home, not none."""
    path: Any = os.path
    expand = path.expanduser

    def expanduser(name: Any) -> Any:
        name = expand(name)
        is_own = isinstance(name, str) and name.partition("/")[0] == "~"
        return "/nonexistent" + name[1:] if is_own else name

    path.expanduser = expanduser


def _prepare(config: dict[str, Any]) -> None:
    os.environ.clear()
    _give_a_home()
    sys.path[:] = config["path"]
    for folder, names in config["granted"].items():
        sys.path_importer_cache[folder] = Granted(folder, names)
    sys.argv[:] = ["handler"]
    statm = os.open("/proc/self/statm", os.O_RDONLY) if sys.platform == "linux" else None
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (_MAX_DESCRIPTORS, _MAX_DESCRIPTORS))
    if sys.platform == "linux":
        kernel.drop_privileges(config["user"])
    if config["landlock"]:
        kernel.restrict_files(config["libraries"] + config["grants"])
    if config["filter"]:
        kernel.Filter(config["filter"]).load()
    Adapters(ADAPTERS).install()
    for name in config["modules"]:
        try:
            __import__(name)
        except Exception:
            if name.startswith("runner."):
                raise  # any other fails again in the fork, on the author's own line
    rehearse()
    guards.allowed = config["allowed"]
    sys.stdout, sys.stderr = output.Stream("stdout"), output.Stream("stderr")
    config["size"] = 0
    if statm is not None:
        config["size"] = int(os.read(statm, 64).split()[0]) * resource.getpagesize()
        os.close(statm)
    gc.collect()
    fill_gaps()
    gc.freeze()  # a collection in a fork would copy every page that it looks at


def _be_attempt(
    fd: int, parent: int, config: dict[str, Any], run_filter: kernel.Filter | None
) -> NoReturn:
    try:
        os.close(channel.fd)
        channel.fd = fd
        kernel.die_with_parent(parent)
        if run_filter is not None:
            run_filter.load()
        os.write(fd, os.getpid().to_bytes(4))
        attempt.run(channel.receive(), config)
    finally:
        os._exit(0)


def _reap(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True


def _reap_all() -> NoReturn:
    """Leave no zombie to a parent that may never reap it. Forks still running die with us."""
    for _ in range(20):
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            break
        time.sleep(0.001)
    os._exit(0)


def main(fd: int) -> None:
    """Each order is four bytes: a fork to reap, or zero. A socket sent with it means "fork".

    A fork is reaped only on the host's word, so its ID stays safe for the host to signal.
    """
    channel.fd = fd
    config = channel.receive()
    try:
        _prepare(config)
    except Exception as error:
        channel.send(["broken", f"{type(error).__name__}: {error}"])
        return
    run_filter = kernel.Filter(config["run_filter"]) if config["run_filter"] else None
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    control = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, fd)
    channel.send(["ready"])
    me, space = os.getpid(), _socket.CMSG_SPACE(4)
    fork = kernel.bare_fork if config["bare_fork"] else os.fork
    dying: list[int] = []
    while True:
        try:
            order, sockets, _, _ = control.recvmsg(4, space)
        except TimeoutError:
            order, sockets = bytes(4), []
        if not order:
            _reap_all()
        if sockets:
            socket = int.from_bytes(sockets[0][2][:4], sys.byteorder)
            try:
                if not fork():
                    _be_attempt(socket, me, config, run_filter)
            except OSError:
                pass  # the host sees the socket close, and retries the run
            os.close(socket)
        if pid := int.from_bytes(order):
            dying.append(pid)
        waited = control.timeout is not None
        dying = [pid for pid in dying if not _reap(pid)]
        if waited != bool(dying):
            control.settimeout(0.02 if dying else None)
