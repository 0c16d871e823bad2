"""A run ends at its limits, and harms no other."""

import asyncio

import pytest

from runner.guest.channel import MAX_LOG_BYTES
from tests.sandbox.bench import Paused, gone, handler

ENDLESS = {
    "loop": "while True: pass",
    "caught loop": "while True:\n    try:\n        while True: pass\n    except: pass",
    "sleep": "time.sleep(3600)",
    "regex": "re.match(r'(a+)+$', 'a' * 64 + 'b')",
    "power": "10**10**9",
}


@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_run_times_out_keeps_its_output_and_leaves_no_process(box, name):
    attempts = []
    body = f"import re, time\nprint('first')\nprint('half', end='')\n{ENDLESS[name]}"
    outcome = box.call(body, timeout=1, on_start=attempts.append)
    assert (outcome.error.kind, outcome.exit_code) == ("timeout", 124)
    assert "time limit of 1s (limits.timeout)" in outcome.error.message
    assert [entry.message for entry in outcome.logs] == ["first", "half"]
    assert attempts[0].began
    assert box.wait(gone(attempts[0]._fork.pid))


def test_the_cpu_limit_counts_work_and_not_waiting(box):
    error = box.call("while True: pass", cpu=0.2).error
    assert error.kind == "timeout"
    assert "CPU time limit of 0.2s (limits.cpu)" in error.message
    assert box.result("import time\ntime.sleep(0.4)\nreturn 1", cpu=0.2) == 1


def test_cancelling_a_run_kills_it(unguarded):
    job = unguarded.job(
        "import os\nfrom runner.guest.channel import call\n"
        + handler("call('pause', {'pid': os.getpid()})")
    )

    async def cancel():
        paused = Paused()
        run = asyncio.create_task(unguarded.executor.run(job, paused))
        await paused.reached.wait()
        run.cancel()
        return await gone(paused.arguments["pid"])

    assert unguarded.wait(cancel())


@pytest.mark.parametrize(
    "body",
    [
        "bytes(1 << 40)",
        "x = []\nwhile True: x.append('x' * 1000 + str(len(x)))",
        "global x\nx = None\nwhile True: x = (x, str(id(x)))",
        "global x\nx = None\nwhile True: x = [x]",
        "global x\nx = None\nfor n in range(2000, 0, -1):\n    try:\n"
        "        while True: x = (x, b'.' * n)\n    except MemoryError: pass\nbytes(1 << 30)",
    ],
    ids=["at once", "in a local", "in a global", "in small lists", "to the last byte"],
)
def test_too_much_memory_ends_as_memory(box, body):
    error = box.call(body, memory=32 << 20).error
    assert error.kind == "memory"
    assert "32MiB (limits.memory)" in error.message


def test_a_large_event_does_not_count_against_the_memory_limit(box):
    body = b"[" + b'{"a":[]},' * 300_000 + b"0]"
    assert box.result("return len(payload.event)", body=body, memory=16 << 20) == 300_001


def test_endless_recursion_is_an_error_with_a_short_traceback(box):
    error = box.call("handler(payload)").error
    assert (error.kind, error.message.partition(":")[0]) == ("runtime", "RecursionError")
    assert "more frames]" in error.traceback


def test_a_crash_fails_that_run_alone(unguarded):
    assert unguarded.call("import ctypes\nctypes.string_at(0)").error.kind == "internal"
    assert unguarded.result("import ctypes\nreturn 1") == 1


def test_a_flood_of_prints_keeps_a_thousand_and_counts_the_rest(box):
    outcome = box.call("for n in range(54_321): print(n)")
    assert [entry.message for entry in outcome.logs] == [str(n) for n in range(1000)]
    assert (outcome.success, outcome.dropped) == (True, 53_321)


def test_a_flood_of_long_prints_stops_at_the_byte_cap(box):
    outcome = box.call("for n in range(100): print('x' * 100_000)")
    assert sum(len(entry.message) for entry in outcome.logs) <= 2 * MAX_LOG_BYTES
    assert len(outcome.stdout) <= 2 * MAX_LOG_BYTES
    assert outcome.logs[0].message.endswith("[cut at the limit of 65,536 characters]")
    assert len(outcome.logs) + outcome.dropped == 100


def test_other_runs_finish_during_an_endless_flood(box):
    flood = box.job(handler("while True: print('x' * 100)"), timeout=600)
    quiet = box.job(handler("return 1"))

    async def both():
        flooding = asyncio.create_task(box.executor.run(flood))
        results = [(await box.executor.run(quiet)).result for _ in range(20)]
        return results, flooding.cancel()

    assert box.wait(both()) == ([1] * 20, True)
