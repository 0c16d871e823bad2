"""When memory runs out, the kernel takes sandboxes before the service."""

import asyncio
import json
import tempfile
from pathlib import Path

import pytest

from runner.sandbox.executor import Executor
from runner.sandbox.job import Files
from runner.sandbox.layers import missing_layers
from tests.harness import ROOT, Server, eventually, hookrunner
from tests.sandbox.bench import handler, job_for

pytestmark = pytest.mark.skipif(bool(missing_layers()), reason=f"missing: {missing_layers()}")

TRY_TO_LOWER = """
import os
for name in ("oom_score_adj", "oom_adj"):
    for process in ("self", "thread-self", os.getppid()):
        try:
            os.write(os.open(f"/proc/{process}/{name}", os.O_WRONLY), b"0")
        except PermissionError:
            continue
        raise AssertionError(f"wrote to {name} of {process}")
own = {os.stat(f"/proc/self/{name}").st_ino for name in ("pagemap", "maps", "smaps", "statm")}
for descriptor in range(64):
    try:
        status = os.fstat(descriptor)
    except OSError:
        continue
    # A process that rewinds has those four, none of which can be written.
    assert status.st_dev != os.stat("/proc/self").st_dev or status.st_ino in own
"""
# A Landlock ruleset under which files can be written only in the folders that are listed.
NO_WRITING_TO_PROC = """
import ctypes, os, struct

libc = ctypes.CDLL(None)
write_file = 2
ruleset = libc.syscall(444, struct.pack("Q", write_file), ctypes.c_long(8), 0)
for folder in {folders!r}:
    rule = struct.pack("=Qi", write_file, os.open(folder, os.O_PATH))
    libc.syscall(445, ruleset, 1, rule, 0)
libc.prctl(38, *map(ctypes.c_long, (1, 0, 0, 0)))
libc.syscall(446, ruleset, 0)
"""


def score_of(pid):
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


def children_of(pid):
    return [
        int(status.parent.name)
        for status in Path("/proc").glob("[0-9]*/status")
        if f"\nPPid:\t{pid}\n" in text_of(status)
    ]


def text_of(file):
    try:
        return file.read_text()
    except OSError:  # its process has ended
        return ""


async def test_a_running_handler_has_the_highest_score():
    async with Executor() as executor:
        job = await job_for(executor, handler("import time\ntime.sleep(30)"))
        supervisors = []
        running = asyncio.create_task(executor.run(job, on_start=supervisors.append))
        await asyncio.to_thread(eventually, lambda: supervisors and supervisors[-1].began)
        score = score_of(supervisors[-1]._fork.pid)
        running.cancel()
        await asyncio.wait([running])
    assert score == 1000


def test_the_service_and_its_nats_server_keep_their_own_score(tmp_path):
    inherited = score_of("self")
    with Server(tmp_path) as server:
        server.setup("acme", handler("return 'ran'"))
        assert server.run("acme").result == "ran"
        assert score_of(server.process.pid) == inherited
        scores = {
            (text_of(Path(f"/proc/{pid}/comm")) == "nats-server\n", score_of(pid))
            for pid in children_of(server.process.pid)
        }
    assert scores == {(True, inherited), (False, 1000)}


@pytest.mark.parametrize("with_folder", [False, True])
def test_a_handler_cannot_lower_its_score_or_its_snapshots(unguarded, tmp_path, with_folder):
    grants = ((str(tmp_path), "write"),)
    files = Files(str(tmp_path), grants, grants, limit=1 << 20) if with_folder else None
    snapshot = unguarded.result(TRY_TO_LOWER + "return os.getppid()", files=files)
    assert score_of(snapshot) == 1000


def doctors_statuses(folder, env=None):
    done = hookrunner("doctor", "--json", cwd=folder, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return {each["name"]: each["status"] for each in json.loads(done.stdout)["checks"]}


def test_doctor_confirms_the_score(tmp_path):
    assert doctors_statuses(tmp_path)["oom-score"] == "ok"


def test_where_proc_forbids_it_sandboxes_still_start_and_doctor_warns(tmp_path):
    folders = ["/dev", tempfile.gettempdir(), str(tmp_path)]
    (tmp_path / "sitecustomize.py").write_text(NO_WRITING_TO_PROC.format(folders=folders))
    statuses = doctors_statuses(tmp_path, {"PYTHONPATH": f"{tmp_path}:{ROOT}"})
    assert (statuses["language"], statuses["oom-score"]) == ("ok", "warning")
