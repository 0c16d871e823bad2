"""Which attempts share a process, and when it goes."""

import asyncio
import os
from dataclasses import replace

import pytest

from runner.sandbox import layers, reuse
from runner.sandbox.executor import Executor
from runner.sandbox.fork import LOW_PRIORITY
from runner.sandbox.job_message import LARGE_BODY
from runner.sandbox.reuse import BUSY_ATTEMPTS
from tests.rewinding import needs_rewinding, new_owner
from tests.sandbox.bench import gone
from tests.sandbox.installation import Installation, state_of

pytestmark = [needs_rewinding, pytest.mark.usefixtures("_no_attempt_counts_as_slow")]
SLEEPING = "import time\ndef act(payload): time.sleep(payload.event)"


@pytest.fixture
async def executor(monkeypatch):
    monkeypatch.setattr(reuse, "_SOON_SECONDS", 30)  # a slow machine is still busy
    async with Executor(guarded=False, cores=2) as opened:
        yield opened


async def pids_of(installation, count, event=None, **changes):
    return [(await installation.run(event, **changes)).result[0] for _ in range(count)]


async def test_the_first_few_attempts_are_forks_and_the_rest_share_a_paused_process(executor):
    pids = await pids_of(await Installation.of(executor), BUSY_ATTEMPTS + 4)

    assert len(set(pids)) == BUSY_ATTEMPTS + 1
    assert set(pids[BUSY_ATTEMPTS:]) == {pids[-1]}
    async with asyncio.timeout(30):
        while state_of(pids[-1]) != "T":
            await asyncio.sleep(0.01)


async def test_attempts_that_come_far_apart_are_all_forks(executor, monkeypatch):
    monkeypatch.setattr(reuse, "_SOON_SECONDS", 0)
    assert len(set(await pids_of(await Installation.of(executor), 8))) == 8


async def test_without_the_library_every_attempt_is_a_fork(monkeypatch, tmp_path):
    monkeypatch.setattr(layers, "REWINDING_LIBRARY", tmp_path / "absent.so")
    assert "Install a C compiler" in layers.rewinding_problem()
    async with Executor(guarded=False, cores=2) as executor:
        assert len(set(await pids_of(await Installation.of(executor), 8))) == 8


async def test_a_library_that_does_not_load_costs_no_attempt_and_is_logged(
    executor, monkeypatch, tmp_path, caplog
):
    (tmp_path / "broken.so").write_text("not a library")
    monkeypatch.setattr("runner.sandbox.launch.REWINDING_LIBRARY", tmp_path / "broken.so")
    assert len(set(await pids_of(await Installation.of(executor), 8))) == 8
    assert "did not load" in caplog.text


async def test_another_installation_of_the_same_code_never_gets_the_process(executor):
    installation = await Installation.of(executor)
    pid = await installation.make_busy()
    other = Installation(executor, replace(installation.job, owner=new_owner("other")))

    assert pid not in await pids_of(other, 8)
    assert await pids_of(installation, 1) == [pid]


@pytest.mark.parametrize("part", ["iparams", "secrets", "connections", "program"])
async def test_a_process_goes_when_its_terms_change(executor, part):
    installation = await Installation.of(executor)
    pid = await installation.make_busy()
    another_version = await Installation.of(executor, "VERSION = 2")
    value = another_version.job.program if part == "program" else {"a": "b"}

    assert pid not in await pids_of(installation, 8, **{part: value})
    assert await gone(pid)


async def test_a_large_event_gets_a_fork_and_leaves_the_process_be(executor):
    installation = await Installation.of(executor)
    pid = await installation.make_busy()
    assert await pids_of(installation, 1, "x" * LARGE_BODY) != [pid]
    assert await pids_of(installation, 1, "x" * (LARGE_BODY - 2)) == [pid]


async def test_an_unreadable_event_fails_before_the_import_has_any_effect(executor):
    installation = await Installation.of(executor, "print('imported')", parse_first=True)
    job = replace(installation.job, body=b"{", content_type="application/json")
    outcomes = [await executor.run(job) for _ in range(BUSY_ATTEMPTS + 3)]
    assert {(outcome.error.kind, outcome.stdout) for outcome in outcomes} == {("event", "")}


async def test_an_idle_process_goes(executor, monkeypatch):
    monkeypatch.setattr(reuse, "_SWEEP_SECONDS", 0.02)
    pid = await (await Installation.of(executor)).make_busy()
    monkeypatch.setattr(reuse, "IDLE_SECONDS", 0.05)

    assert await gone(pid)
    assert (len(executor.rewinders), executor.rewinders.held) == (0, 0)


async def test_when_memory_is_short_the_longest_idle_goes_first_and_none_is_opened(executor):
    older = await Installation.of(executor)
    newer = await Installation.of(executor)
    pids = [await older.make_busy(), await newer.make_busy()]

    executor.rewinders.keep_within(executor.rewinders.held - 1)

    assert await gone(pids[0])
    assert await pids_of(newer, 1) == pids[1:]
    executor.rewinders.keep_within(0)
    assert len(set(await pids_of(older, 6))) == 6
    assert len(executor.rewinders) == 0


async def test_a_process_that_is_retired_in_an_attempt_finishes_it_and_goes(executor):
    installation = await Installation.of(executor, SLEEPING)
    pid = await installation.make_busy()
    run = asyncio.create_task(installation.run(0.1))
    await asyncio.sleep(0)

    executor.rewinders.retire(lambda owner: owner == installation.job.owner)

    assert (await run).result[0] == pid
    assert await gone(pid)


@pytest.mark.parametrize("background", [False, True])
async def test_attempts_at_once_each_get_their_own_event(executor, background):
    code = "import time\ndef act(payload):\n    time.sleep(0.002)\n    return payload.event"
    installation = await Installation.of(executor, code, background=background)

    async def work(first):
        return [await installation.run(number) for number in range(first, first + 25)]

    outcomes = [
        each for some in await asyncio.gather(*map(work, range(0, 300, 25))) for each in some
    ]

    assert [outcome.result[1] for outcome in outcomes] == list(range(300))
    assert any(outcome.was_rewound for outcome in outcomes)


async def test_an_installation_whose_processes_are_always_discarded_is_given_few(executor):
    code = """
    import os, sys
    def act(payload):
        os.close(0)
        return "runner.guest.rewinding" in sys.modules
    """
    installation = await Installation.of(executor, code)
    had_one = [await installation.value() for _ in range(60)]
    assert 0 < sum(had_one) < 15


async def test_closing_the_executor_leaves_no_process():
    async with Executor(guarded=False, cores=2) as executor:
        pid = await (await Installation.of(executor)).make_busy()
    assert await gone(pid)


async def test_a_process_whose_import_was_slow_is_kept_though_its_priority_was_lowered(
    executor, monkeypatch
):
    monkeypatch.setattr(reuse, "BUSY_ATTEMPTS", 0)
    monkeypatch.setattr("runner.sandbox.rewinder._OPENING_SECONDS", 0.05)
    monkeypatch.setattr("runner.sandbox.rewinder._PROMPT_CPU_SECONDS", 0.05)
    code = "import time\nwhile time.process_time() < 0.4: pass"
    installation = await Installation.of(executor, code, import_once=True)
    assert len(set(await pids_of(installation, 5))) == 1


async def test_a_process_that_a_slow_attempt_has_lowered_goes_after_a_quick_one(
    executor, monkeypatch
):
    code = """
    import time
    def act(payload):
        while time.process_time() < payload.event: pass
    """
    monkeypatch.setattr("runner.sandbox.rewinder._OPENING_SECONDS", 30)
    installation = await Installation.of(executor, code)
    pid = await installation.make_busy()

    with monkeypatch.context() as patch:
        patch.setattr("runner.sandbox.rewinder._PROMPT_CPU_SECONDS", 0.05)
        assert await pids_of(installation, 1, 0.5) == [pid]
    assert os.getpriority(os.PRIO_PROCESS, pid) == LOW_PRIORITY

    assert await pids_of(installation, 1, 0) == [pid]
    assert await gone(pid)
