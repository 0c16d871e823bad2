import asyncio
import tempfile

import pytest

import runner
from runner import Policy, Sandbox, correlation
from runner.errors import InvalidInput


def handler(expression, imports="sys"):
    return f"import {imports}\ndef handler(payload):\n    return {expression}"


@pytest.fixture
async def sandbox():
    async with Sandbox() as running:
        yield running


async def test_a_handler_gets_its_event_and_iparams_with_secrets_masked(sandbox):
    code = handler("print(payload.iparams['key']) or [payload.event, payload.iparams]")

    outcome = await sandbox.execute(
        code, event={"n": 2**63}, iparams={"key": "hunter-two"}, secrets=["hunter-two"]
    )

    assert outcome.result == [{"n": 2**63}, {"key": "***"}]
    assert (outcome.stdout, [entry.message for entry in outcome.logs]) == ("***\n", ["***"])


async def test_one_secret_may_be_given_as_plain_text(sandbox):
    assert (await sandbox.run_script("print('hunter-two')", secrets="hunter-two")).stdout == "***\n"


async def test_an_event_may_be_bytes_that_are_not_json(sandbox):
    raw = await sandbox.execute(handler("payload.event.hex()"), event=b"\xff\x00")
    parsed = await sandbox.execute(handler("payload.event"), event=b'{"a": 1}')

    assert (raw.result, parsed.result) == ("ff00", {"a": 1})


@pytest.mark.parametrize("given", [{"event": object()}, {"iparams": {"a": object()}}])
async def test_input_that_is_not_json_is_refused_by_name(sandbox, given):
    with pytest.raises(InvalidInput, match=f"`{next(iter(given))}`"):
        await sandbox.execute(handler("1"), **given)


async def test_a_script_has_streams_and_an_exit_code(sandbox):
    code = "import sys\nprint(__name__)\nprint('oh', file=sys.stderr)\nsys.exit(3)"

    outcome = await sandbox.run_script(code)

    assert (outcome.stdout, outcome.stderr, outcome.exit_code) == ("__main__\n", "oh\n", 3)
    assert not outcome.success


@pytest.mark.parametrize(
    ("code", "kind", "told"),
    [
        ("x = 1\n1 / 0", "runtime", "line 2"),
        ("x = (", "syntax", "line 1"),
        ("\ufeffx = 1\r\nimport socket\r\n", "security", "line 2"),
    ],
)
async def test_a_failure_is_an_outcome_and_not_an_exception(sandbox, code, kind, told):
    outcome = await sandbox.run_script(code)

    assert (outcome.error.kind, outcome.exit_code) == (kind, 1)
    assert told in outcome.stderr


async def test_runs_take_the_correlation_id_of_their_block(sandbox):
    code = handler("payload.meta.correlation_id")

    async def within(id):
        with correlation(id) as given:
            return given, await sandbox.execute(code)

    (named, first), (made, second) = await asyncio.gather(within("order-7"), within(None))
    outside = await sandbox.execute(code)

    assert (first.result, first.correlation_id, named) == ("order-7",) * 3
    assert second.result == made
    assert outside.result not in ("", named, made)


async def test_mounts_and_the_input_folder_are_read_only(sandbox, tmp_path):
    (tmp_path / "in").mkdir()
    for file in ("in/a.txt", "rates.csv", "private.txt"):
        (tmp_path / file).write_text(file)
    sandbox.policy = Policy(mounts={"rates": tmp_path / "rates.csv"}, input_folder=tmp_path / "in")
    code = handler("open(*payload.event).read()")

    async def opening(*arguments):
        outcome = await sandbox.execute(code, event=arguments)
        return outcome.result or outcome.error.kind

    assert [await opening("rates"), await opening("input/a.txt")] == ["rates.csv", "in/a.txt"]
    for refused in (["rates", "w+"], ["input/b.txt", "w+"], ["input/../private.txt"]):
        assert await opening(*refused) in ("security", "runtime")
    assert (tmp_path / "rates.csv").read_text() == "rates.csv"
    assert not (tmp_path / "in/b.txt").exists()


async def test_a_mount_that_does_not_exist_is_named(sandbox, tmp_path):
    sandbox.policy = Policy(mounts={"rates": tmp_path / "absent"})

    with pytest.raises(InvalidInput, match="rates"):
        await sandbox.run_script("")


async def test_output_files_come_back_and_nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    code = """
from pathlib import Path
print(list(Path("output").iterdir()))
Path("output/sub").mkdir()
Path("output/sub/a.bin").write_bytes(b"\\xff")
"""
    async with Sandbox(Policy(output_folder=True, output_size="1MiB")) as sandbox:
        outcomes = [await sandbox.run_script(code), await sandbox.run_script(code)]
        flood = await sandbox.run_script("open('output/big', 'wb').write(bytes(2 << 20))")

    produced = [(outcome.stdout, outcome.files) for outcome in outcomes]
    assert produced == [("[]\n", {"sub/a.bin": b"\xff"})] * 2
    assert not flood.success
    assert list(tmp_path.iterdir()) == []


async def test_a_run_keeps_the_policy_that_it_started_with(stand_in):
    began = asyncio.Event()
    changed = asyncio.Event()

    @runner.tool
    async def pause() -> None:
        began.set()
        await changed.wait()

    code = f"""
import csv, httpx
from runner.sdk import tools
tools.pause()
print(httpx.get({stand_in.url!r}).status_code)
"""
    opened = Policy(network=["127.0.0.1"], allow_private_networks=["127.0.0.1/32"], timeout="2m")
    async with Sandbox(opened, [pause]) as sandbox:
        running = asyncio.create_task(sandbox.run_script(code))
        await asyncio.wait_for(began.wait(), 60)
        sandbox.policy = Policy()
        changed.set()
        first = await running
        second = await sandbox.run_script(code)
        sandbox.policy = Policy(deny_modules=["csv"])
        third = await sandbox.run_script(code)

    assert first.stdout == "200\n"
    assert (second.error.kind, "policy's `network`" in second.error.message) == ("security", True)
    assert (third.error.kind, "csv" in third.error.message) == ("security", True)


async def test_the_policy_sets_limits_and_adds_modules(sandbox):
    sandbox.policy = Policy(timeout="200ms")
    assert (await sandbox.run_script("while True: pass")).error.kind == "timeout"

    sandbox.policy = Policy(memory="64MiB", allow_modules=["getopt"])
    assert (await sandbox.run_script("import getopt\nbytearray(1 << 30)")).error.kind == "memory"


@pytest.mark.parametrize(
    ("code", "limits", "told"),
    [
        ("while True: pass", {"timeout": "200ms"}, "(timeout)"),
        ("text = 'x' * 2**30", {"memory": "32MiB"}, "(memory)"),
        ("from runner.sdk import tools\ntools.absent()", {}, "not offered to this sandbox"),
    ],
)
async def test_an_error_does_not_point_at_a_manifest(sandbox, code, limits, told):
    sandbox.policy = Policy(**limits)
    assert told in (await sandbox.run_script(code)).error.message
