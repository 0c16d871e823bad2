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
from itertools import repeat, starmap, takewhile
from os import _exit, close, dup2, getpid, write

from runner.guest import channel, guards, huge_pages, kernel, output
from runner.guest.adapters import Adapters, give_a_home
from runner.guest.attempt import confine, perform
from runner.guest.channel import FORKS_IN_AN_ORDER, SPARE, receive
from runner.guest.modules import Granted
from runner.guest.rehearsal import fill_gaps, rehearse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from runner.guest.messages import JobMessage, SnapshotConfig

_MAX_DESCRIPTORS = 64


def _prepare(config: SnapshotConfig) -> None:
    os.environ.clear()
    give_a_home()
    sys.path[:] = config["path"]
    for folder, names in config["granted"].items():
        sys.path_importer_cache[folder] = Granted(folder, names)
    sys.argv[:] = ["handler"]
    statm = os.open("/proc/self/statm", os.O_RDONLY) if sys.platform == "linux" else None
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (_MAX_DESCRIPTORS, _MAX_DESCRIPTORS))
    if sys.platform == "linux":
        huge_pages.move_code()
        kernel.drop_privileges(config["user"])
    if config["landlock"]:
        kernel.restrict_files(config["libraries"] + config["grants"])
    if config["filter"]:
        kernel.load_filter(config["filter"])
    Adapters().install()
    for name in config["modules"]:
        try:
            __import__(name)
        except Exception:
            if name.startswith("runner."):
                raise  # any other fails again in the fork, on the author's own line
    rehearse(12)  # the interpreter specialises code after eight calls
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
    own: int, sockets: list[int], seal: Callable[[], None], config: SnapshotConfig, spare: bool
) -> NoReturn:
    """`own` takes the place of the snapshot's socket. `sockets` are those of the whole order."""
    try:
        dup2(own, channel.fd)
        for socket in sockets:
            close(socket)
        seal()
        write(channel.fd, getpid().to_bytes(4))
        if spare:
            rehearse(1)
        job: JobMessage = receive()
        perform(job, confine(job, config))
    finally:
        _exit(0)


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


def main(inherited: int) -> None:
    """An order lists forks to reap, in four bytes each. Each socket sent with it means "fork".

    A fork is reaped only on the host's word, so its ID stays safe for the host to signal.
    """
    channel.fd = fd = os.dup(inherited)  # a fork can reuse only a number that is under its limit
    close(inherited)
    config: SnapshotConfig = receive()
    try:
        channel.fd = channel.CLOSED
        _prepare(config)
    except Exception as error:
        channel.fd = fd
        channel.send(["broken", f"{type(error).__name__}: {error}"])
        return
    channel.fd = fd
    seal = kernel.sealer(config["run_filter"])
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    control = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, fd)
    channel.send(["ready"])
    space = _socket.CMSG_SPACE(4 * FORKS_IN_AN_ORDER)
    fork = kernel.bare_fork if config["bare_fork"] else os.fork
    dying: list[int] = []
    while True:
        try:
            order, attached, _, _ = control.recvmsg(4096, space)
        except TimeoutError:
            order, attached = bytes(4), []
        if not order:
            _reap_all()
        sockets = memoryview(attached[0][2]).cast("i").tolist() if attached else []
        listed = memoryview(order).cast("i")
        spare = sockets[-1] if SPARE in listed else None
        try:
            # After each fork the snapshot copies whatever it writes to, so no Python runs between
            # them. The list ends early only in a fork, at that fork's place in the order.
            place = len([*takewhile(bool, starmap(fork, repeat((), len(sockets))))])
            if place < len(sockets):
                _be_attempt(sockets[place], sockets, seal, config, sockets[place] == spare)
        except OSError:
            pass  # the host sees a socket that has no fork close, and retries its run
        for socket in sockets:
            close(socket)
        dying = [pid for pid in (*dying, *listed) if pid > 0 and not _reap(pid)]
        if (control.timeout is not None) != bool(dying):
            control.settimeout(0.02 if dying else None)
