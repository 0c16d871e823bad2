"""Snapshots are shared, rebuilt, evicted and restarted, and no run leaves a mark on one."""

import asyncio
import os
import select
import signal
import socket
import sys
from contextlib import ExitStack
from dataclasses import replace

import pytest

from runner.errors import SetupError
from runner.guest.channel import FORKS_IN_AN_ORDER
from runner.sandbox import pool
from runner.sandbox.executor import Executor
from runner.sandbox.job import Job, Packages
from tests.sandbox.bench import CALL, Paused, gone, handler, job_for

PARENT = handler("import os\nreturn os.getppid()")
PAUSE = handler("from runner.sdk import state\nstate.get('k')\nimport csv\nreturn 'resumed'")


@pytest.fixture
async def executor():
    async with Executor(guarded=False) as opened:
        yield opened


async def snapshot_of(executor, code=PARENT):
    outcome = await executor.run(await job_for(executor, code))
    assert outcome.error is None
    return outcome.result


def test_a_global_a_patched_module_and_a_decimal_context_are_gone_in_the_next_run(box):
    code = "seen = []\n" + handler("""
        import decimal, json
        before = [len(seen), json.dumps(1), decimal.getcontext().prec]
        seen.append(1); json.dumps = lambda _: "patched"; decimal.getcontext().prec = 3
        return before
    """)
    job = box.job(code)
    assert [box.wait(box.executor.run(job)).result for _ in range(3)] == [[0, "1", 28]] * 3


def test_the_lean_snapshot_loads_no_heavy_module(unguarded):
    loaded = unguarded.result("import sys\nreturn list(sys.modules)")
    assert "runner.sdk" in loaded
    assert not {"json", "re", "typing", "enum", "collections", "functools"} & set(loaded)


def test_a_library_is_adapted_even_if_it_was_looked_for_before_it_was_imported(unguarded):
    body = """
        from importlib.util import find_spec
        find_spec("logging")
        __import__("logging").info("kept")
    """
    assert [entry.message for entry in unguarded.call(body).logs] == ["kept"]


async def test_apps_share_a_snapshot_until_their_modules_or_the_policy_differ(executor):
    first = await snapshot_of(executor)
    assert await snapshot_of(executor, "other = 1\n" + PARENT) == first
    assert await snapshot_of(executor, "import decimal\n" + PARENT) != first
    executor.allowed -= {"csv"}
    assert await snapshot_of(executor) != first


async def test_a_run_keeps_the_policy_that_it_started_with():
    async with Executor() as executor:
        paused = Paused()
        job = await job_for(executor, PAUSE)
        run = asyncio.create_task(executor.run(job, paused))
        await paused.reached.wait()
        executor.allowed -= {"csv"}
        paused.resume.set()
        stricter = executor.program(job.program.code, job.program.imports, None)
        assert (await executor.run(replace(job, program=stricter), paused)).error.kind == "security"
        assert (await run).result == "resumed"


async def test_an_idle_snapshot_is_evicted_and_a_busy_one_is_not():
    async with Executor(guarded=False, idle_seconds=0.1) as executor:
        paused = Paused()
        run = asyncio.create_task(executor.run(await job_for(executor, PAUSE), paused))
        await paused.reached.wait()
        idle = await snapshot_of(executor)
        assert await gone(idle)
        paused.resume.set()
        assert (await run).result == "resumed"
        assert await snapshot_of(executor) != idle


async def test_more_recipes_at_once_than_there_is_room_for_all_run(executor, monkeypatch):
    monkeypatch.setattr(pool, "MAX_SNAPSHOTS", 2)
    job = await job_for(executor, PARENT)

    async def run(seed):
        program = replace(job.program, recipe=replace(job.program.recipe, hash_seed=seed))
        return (await executor.run(replace(job, program=program))).error

    assert await asyncio.gather(*map(run, range(1, 6))) == [None] * 5
    assert await run(6) is None
    assert len(executor.snapshots) == 2


async def test_a_snapshot_that_died_unnoticed_costs_the_next_run_nothing(executor):
    job = await job_for(executor, PARENT)
    first = (await executor.run(job)).result
    snapshot = await executor.snapshots.warm(job.program.recipe)
    while snapshot._spare is None:
        await asyncio.sleep(0.005)
    spare = snapshot._spare._socket
    spare.setblocking(True)
    spare.recv(4, socket.MSG_PEEK)  # the spare fork has said who it is
    spare.setblocking(False)
    os.kill(first, signal.SIGKILL)
    hung_up = select.poll()
    hung_up.register(spare, select.POLLHUP)
    hung_up.poll(10_000)  # without giving the loop a turn
    outcome = await executor.run(job)
    assert outcome.error is None
    assert outcome.result != first


async def test_a_run_whose_snapshot_dies_is_an_internal_error(executor):
    paused = Paused()
    job = await job_for(executor, PAUSE)
    run = asyncio.create_task(executor.run(job, paused))
    await paused.reached.wait()
    (await executor.snapshots.warm(job.program.recipe)).process.kill()
    assert (await run).error.kind == "internal"
    paused.resume.set()
    assert (await executor.run(job, paused)).result == "resumed"


async def test_closing_the_executor_leaves_no_process():
    async with Executor(guarded=False) as executor:
        code = handler("import os\nreturn [os.getpid(), os.getppid()]")
        pids = await snapshot_of(executor, code)
    assert [await gone(pid) for pid in pids] == [True, True]


async def test_a_snapshot_that_cannot_start_says_so_and_is_tried_again(executor, monkeypatch):
    job = await job_for(executor, PARENT)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "/bin/false")
        error = (await executor.run(job)).error
    assert (error.kind, "hookrunner doctor" in error.message) == ("internal", True)
    assert (await executor.run(job)).success


async def test_an_apps_own_packages_can_be_imported(tmp_path):
    (tmp_path / "vendor.py").write_text("import os\nSEPARATOR = os.sep")
    modules = {"handler": ("handler.py", handler("import vendor\nreturn vendor.SEPARATOR"))}
    async with Executor() as executor:
        program = await executor.compile(
            modules, [CALL], Packages(str(tmp_path), frozenset({"vendor"}))
        )
        assert (await executor.run(Job(program, CALL, 30, 64 << 20))).result == "/"


async def test_forks_that_are_ordered_together_hold_only_their_own_sockets(executor):
    body = """
        import os, stat
        def is_socket(fd):
            try:
                return stat.S_ISSOCK(os.fstat(fd).st_mode)
            except OSError:
                return False
        return [payload.event, sum(map(is_socket, range(64)))]
    """
    job = await job_for(executor, handler(body))
    await executor.snapshots.warm(job.program.recipe)
    numbers = range(2 * FORKS_IN_AN_ORDER + 3)
    runs = (executor.run(replace(job, body=b"%d" % number)) for number in numbers)
    outcomes = await asyncio.gather(*runs)
    assert [outcome.result for outcome in outcomes] == [[number, 1] for number in numbers]


async def test_a_spare_fork_gives_what_any_other_does_and_all_are_reaped(executor):
    body = """
        import os, random, sys
        return [os.getpid(), random.random(), sorted(sys.modules), len(sys.meta_path)]
    """
    job = await job_for(executor, handler(body))
    assert (await executor.snapshots.warm(job.program.recipe))._spare is not None
    await asyncio.sleep(0)  # so that the spare has an order of its own
    outcomes = await asyncio.gather(executor.run(job), executor.run(job))
    spare, other = (outcome.result for outcome in outcomes)
    assert spare[1:] == other[1:]
    assert [await gone(spare[0]), await gone(other[0])] == [True, True]


@pytest.mark.parametrize(
    "on_import",
    [
        "import logging; logging.getLogger('vendor').warning('No speed-ups are installed.')",
        "import logging; logging.getLogger('vendor').info('Loaded.')",
        "print('Loaded.')",
        "from urllib.request import urlopen\ntry: urlopen('http://a.test')\nexcept OSError: pass",
    ],
)
async def test_a_package_that_speaks_as_it_is_imported_still_loads(executor, tmp_path, on_import):
    (tmp_path / "vendor.py").write_text(f"{on_import}\nVALUE = 7")
    code = "import vendor\n" + handler("print('mine')\nreturn vendor.VALUE")
    packages = Packages(str(tmp_path), frozenset({"vendor"}))
    program = await executor.compile({"handler": ("handler.py", code)}, [CALL], packages)
    outcome = await executor.run(Job(program, CALL, timeout=30, memory=256 << 20))
    assert (outcome.error, outcome.result) == (None, 7)
    assert ([entry.message for entry in outcome.logs], outcome.dropped) == (["mine"], 0)


async def test_a_host_with_more_descriptors_than_a_sandbox_may_have_runs_handlers(executor):
    with ExitStack() as files:
        for _ in range(200):
            files.enter_context(open(os.devnull))
        assert await snapshot_of(executor, handler("return 7")) == 7


async def test_a_compiler_that_never_starts_is_not_the_codes_fault(executor, monkeypatch):
    monkeypatch.setattr("runner.sandbox.snapshot._send_order", lambda *_: None)
    with pytest.raises(SetupError, match="hookrunner doctor"):
        await job_for(executor, PARENT)


async def test_idle_snapshots_go_once_all_take_more_than_their_memory(monkeypatch):
    monkeypatch.setattr(pool, "_KEPT_AT_ANY_SIZE", 2)
    async with Executor(guarded=False, snapshot_memory=1) as executor:
        job = await job_for(executor, PARENT)
        for seed in range(1, 5):
            await executor.snapshots.warm(replace(job.program.recipe, hash_seed=seed))
        assert len(executor.snapshots) == 2
