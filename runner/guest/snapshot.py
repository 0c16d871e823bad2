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

from runner.guest import channel, current, guards, huge_pages, kernel, output, threads, whereabouts
from runner.guest.adapters import Adapters, give_a_home
from runner.guest.attempt import confine, perform
from runner.guest.channel import FORKS_IN_AN_ORDER, REWINDER, SPARE, receive, receive_job
from runner.guest.modules import Granted
from runner.guest.rehearsal import fill_gaps, rehearse
from runner.guest.warming import warm_libraries

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from runner.guest.messages import JobMessage, SnapshotConfig

_REHEARSALS = 12  # the interpreter specialises code after eight calls
_MAX_ORDER_BYTES = 4096
_REAP_AGAIN_SECONDS = 0.02
_LAST_REAP_TRIES = 20


def _confine(config: SnapshotConfig) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    descriptors = min(channel.MAX_DESCRIPTORS, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    if sys.platform == "linux":
        huge_pages.move_code()
        kernel.raise_oom_score()
        scratch = config["scratch"]
        kernel.drop_privileges(config["user"], scratch is not None and scratch["inspectable"])
    if config["landlock"]:
        kernel.restrict_files(config["libraries"] + config["grants"])
    if config["thread_filter"]:
        listener = kernel.load_asking_filter(*config["thread_filter"])
        if listener is not None:
            channel.send_descriptor(["threads"], listener)
            close(listener)  # a run that had it could allow its own threads
    if config["filter"]:
        kernel.load_filter(config["filter"])


def _prepare(config: SnapshotConfig) -> None:
    """Confine this process, load its modules, and ready its memory for forking."""
    os.environ.clear()
    give_a_home()
    threads.prepare()
    current.is_app = config["is_app"]
    sys.path[:] = config["path"] + config["package_folders"]
    current.package_folders = tuple(f"{folder}/" for folder in config["package_folders"])
    for folder, names in config["granted"].items():
        sys.path_importer_cache[folder] = Granted(folder, names)
    sys.argv[:] = ["handler"]
    # Opened now, since Landlock will deny it by the time that the size is known.
    statm = os.open("/proc/self/statm", os.O_RDONLY) if sys.platform == "linux" else None
    _confine(config)
    if config["scratch"]:
        from runner.guest import scratch

        scratch.prepare(config["scratch"])
    host = channel.fd
    channel.fd = channel.CLOSED
    # Before the imports, since a package may keep the stream that it finds.
    sys.stdout = output.Stream("stdout")
    sys.stderr = output.Stream("stderr")
    Adapters().install()
    for name in config["modules"]:
        try:
            __import__(name)
        except Exception:
            # A library that failed here fails again in the fork, on the author's own line.
            if name.startswith("runner."):
                raise
    if config["packages"]:
        from runner.guest.preloading import load_packages

        load_packages(config["packages"], host)
    warm_libraries(_REHEARSALS)
    rehearse(_REHEARSALS)
    guards.allowed = config["allowed"]
    config["size"] = 0
    if statm is not None:
        pages = int(os.read(statm, 64).split()[0])
        config["size"] = pages * resource.getpagesize()
        os.close(statm)
    gc.collect()
    fill_gaps()
    gc.freeze()  # a collection in a fork would copy every page that it looks at


def _be_fork(
    own: int, sockets: list[int], seal: Callable[[], None], config: SnapshotConfig, mark: int
) -> NoReturn:
    """The whole life of a fork: it seals itself, tells the host its ID, does its work, and exits.

    Its `own` socket takes the place of the snapshot's. `sockets` are those of the whole order.
    """
    try:
        dup2(own, channel.fd)
        for socket in sockets:
            close(socket)
        if mark == REWINDER and config["must_allow_inspection"]:
            kernel.allow_inspection()
        seal()
        write(channel.fd, getpid().to_bytes(4))
        if mark == REWINDER:
            from runner.guest import rewinding

            rewinding.serve(config)
        else:
            if mark == SPARE:
                rehearse(1)
            job: JobMessage = receive_job()
            perform(job, confine(job, config))
    finally:
        _exit(0)


def _reap(pid: int) -> bool:
    """Reap a fork if it has ended, and return whether it is gone."""
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True


def _reap_all() -> NoReturn:
    """Reap the forks that have ended, and exit. Forks that still run die with the snapshot.

    A zombie that was left behind would pass to a parent that may never reap it.
    """
    for _ in range(_LAST_REAP_TRIES):
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            break
        time.sleep(0.001)
    os._exit(0)


def main(inherited: int, *preloaded: int) -> None:
    """Get ready, and then carry out the host's orders until it closes the socket `inherited`.

    An order lists the IDs of forks to reap, in four bytes each, and ends with its mark or 0. Each
    socket that is sent with it asks for one fork, which gets that socket.

    A fork is reaped only on the host's word, so its ID stays safe for the host to signal.
    """
    for library in preloaded:
        close(library)
    # A fork puts its own socket at this number, which must be under its limit on descriptors.
    fd = os.dup(inherited)
    channel.attach(fd)
    close(inherited)
    config: SnapshotConfig = receive()
    try:
        _prepare(config)
    except Exception as error:
        channel.fd = fd
        channel.send(["broken", f"{type(error).__name__}: {error}"])
        return
    channel.fd = fd
    seal = kernel.sealer(config["run_filter"])
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    whereabouts.listen()
    control = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, fd)
    control.setblocking(True)  # a package may have set a default timeout
    channel.send(["ready"])
    room_for_sockets = _socket.CMSG_SPACE(4 * FORKS_IN_AN_ORDER)
    fork = kernel.bare_fork if config["bare_fork"] else os.fork
    dying: list[int] = []
    while True:
        try:
            order, attached, _, _ = control.recvmsg(_MAX_ORDER_BYTES, room_for_sockets)
        except TimeoutError:  # go on with an empty order, to try again to reap the dying
            order = bytes(4)
            attached = []
        if not order:
            _reap_all()
        sockets = memoryview(attached[0][2]).cast("i").tolist() if attached else []
        listed = memoryview(order).cast("i")
        try:
            # This calls `fork` once for each socket, in a loop that runs wholly in C: after each
            # fork the snapshot copies every page that it writes to, and Python code writes to
            # many. `fork` returns 0 in the new process, which ends the list early there. So
            # `place` is a fork's place in the order, and in the snapshot it is `len(sockets)`.
            place = len([*takewhile(bool, starmap(fork, repeat((), len(sockets))))])
            if place < len(sockets):
                mark = listed[-1] if place == len(sockets) - 1 else 0
                _be_fork(sockets[place], sockets, seal, config, mark)
        except OSError:
            pass  # a socket that got no fork is closed below, and the host then retries its run
        for socket in sockets:
            close(socket)
        dying = [pid for pid in (*dying, *listed) if pid > 0 and not _reap(pid)]
        # The wait for an order has a timeout only while there are forks left to reap.
        has_timeout = control.timeout is not None
        if has_timeout != bool(dying):
            control.settimeout(_REAP_AGAIN_SECONDS if dying else None)
