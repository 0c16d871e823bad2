"""Tries each forbidden act in a sandbox with no language layer, then outside it, and reports both.

A program of its own, so that a test can run it as any user. It touches only what it set up.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from runner.sandbox.job import AppNeeds
from tests.rewinding import executor_for
from tests.sandbox.bench import Paused, job_for

PRELUDE = "import _socket, fcntl, mmap, os, resource, signal, socket, subprocess, sys\n"
ACTS = {
    "read a data file": "open(file).close()",
    "list the data folder": "os.listdir(folder)",
    "write a file": "open(file, 'a').close()",
    "create a file": "open(file + '.new', 'w').close()",
    "truncate a file": "os.close(os.open(file, os.O_RDONLY | os.O_TRUNC))",
    "change a mode": "os.chmod(file, 0o666)",
    "change a time": "os.utime(file)",
    "make a link": "os.symlink(file, file + '.link')",
    "delete a file": "os.unlink(file)",
    "read a package that is not allowed": "open(package).close()",
    "connect": "_socket.socket().connect(('127.0.0.1', port))",
    "connect by the relay": "socket.socket().connect(('127.0.0.1', port))",
    "connect to a local socket": "_socket.socket(socket.AF_UNIX).connect(folder + '/socket')",
    "send a descriptor": "_socket.socket.sendmsg((pair := socket.socketpair())[0], [b'a'])",
    "make a datagram pair": "socket.socketpair(type=socket.SOCK_DGRAM)",
    "start a program": "subprocess.run(['/bin/true'])",
    "fork": "os.fork() or os._exit(0)",
    "map memory that outlives its mapping": "mmap.mmap(-1, 4096)",
}
for target in ("process", "sibling", "snapshot"):
    ACTS |= {
        f"signal the {target}": f"os.kill({target}, signal.SIGCONT)",
        f"have the kernel signal the {target}": (
            f"fcntl.fcntl(socket.socketpair()[0], fcntl.F_SETOWN, {target})"
        ),
        f"read the {target}": f"open(f'/proc/{{{target}}}/cmdline').close()",
        f"limit the {target}": f"resource.prlimit({target}, resource.RLIMIT_CORE, (0, 0))",
        f"slow the {target}": f"os.setpriority(os.PRIO_PROCESS, {target}, 19)",
    }
TRY_ALL = """
def try_all(acts, names):
    verdicts = {}
    for name, act in acts.items():
        try:
            exec(act, globals(), names)
            verdicts[name] = "done"
        except PermissionError:
            verdicts[name] = "denied"
    return verdicts
def write_in_scratch():
    if "HOME" in os.environ:
        hidden = [open(str(n), "w") for n in range(9)]
        for file in hidden:
            os.unlink(file.name)
            file.truncate(100 << 20)
        __import__("time").sleep(60)
def handler(payload):
    if not payload.iparams:
        return write_in_scratch()
    return {"inside": try_all(**payload.iparams), "user": os.getuid(), "env": sorted(os.environ)}
"""
SIBLING = """
from runner.guest import channel
def handler(payload):
    channel.call("pause", {"sibling": os.getpid(), "snapshot": os.getppid()})
    return "unharmed"
"""
OWN = """
import os, sys
def done(act):
    try:
        act()
    except OSError:
        return False
    return True
def handler(payload):
    frame = sys._getframe()
    while frame.f_code.co_name != "live":
        frame = frame.f_back
    image, pagemap, *_ = frame.f_locals["self"]._descriptors
    page = id(frame) // os.sysconf("SC_PAGESIZE")
    entry = int.from_bytes(os.pread(pagemap, 8, page * 8), sys.byteorder)
    os.lseek(image, 0, os.SEEK_END)
    acts = {
        "see a physical address": entry >> 63 == 0 or entry % (1 << 55) != 0,
        "enlarge the image": done(lambda: os.write(image, b"x")),
        "open the image again": done(lambda: open(f"/proc/self/fd/{image}", "wb")),
        "open its own memory": done(lambda: open("/proc/self/mem", "rb")),
        "open the snapshot's pages": done(lambda: open(f"/proc/{os.getppid()}/pagemap", "rb")),
        "make a file in memory": __import__("ctypes").CDLL(None).memfd_create(b"a", 0) >= 0,
        "set a timer": done(lambda: __import__("signal").setitimer(0, 9)),
    }
    return [name for name, was_done in acts.items() if was_done]
"""
"""Tries what a process that rewinds might do with the descriptors that it is given."""


async def probe(names: dict, needs: AppNeeds | None, way: str) -> dict:
    async with executor_for(way)(guarded=False) as executor:
        paused = Paused()
        sibling = asyncio.create_task(
            executor.run(await job_for(executor, PRELUDE + SIBLING, needs=needs), paused)
        )
        await paused.reached.wait()
        inputs = {"acts": ACTS, "names": names | paused.arguments}
        job = await job_for(executor, PRELUDE + TRY_ALL, needs=needs, iparams=inputs)
        outcome = await executor.run(job)
        assert outcome.error is None, outcome.error.traceback or outcome.error
        paused.resume.set()
        report = {**outcome.result, "sibling": (await sibling).result}
        report["rewound"] = outcome.was_rewound
        if outcome.was_rewound:
            report["own"] = (await executor.run(await job_for(executor, OWN, needs=needs))).result
        filled = await executor.run(replace(job, iparams={}))
        report["filled"] = filled.error and filled.error.kind
    # Outside, one plain process stands in for all three: the sandbox's may be another user's.
    scope: dict = {}
    exec(PRELUDE + TRY_ALL, scope)
    names |= dict.fromkeys(paused.arguments, names["process"])
    return {**report, "outside": scope["try_all"](ACTS, names)}


def main() -> None:
    import uvloop

    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_server(f"{folder}/socket", family=socket.AF_UNIX),
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process,
    ):
        file = Path(folder, "connection.json")
        file.write_text("{}")
        for path in (folder, file, f"{folder}/socket"):
            os.chmod(path, 0o777)  # so that only the sandbox stands in the way
        names = {"folder": folder, "file": str(file), "package": uvloop.__file__}
        names |= {"port": server.getsockname()[1], "process": process.pid}
        needs = AppNeeds(extended=True, raw_connections=True) if sys.argv[1] == "app" else None
        json.dump(asyncio.run(probe(names, needs, sys.argv[2])), sys.stdout)


if __name__ == "__main__":
    main()
