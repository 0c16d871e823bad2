import json
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from tests.harness import ROOT, clean_environment, eventually, hookrunner


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def test_the_demo_passes_apart_from_the_users_own_store_and_leaves_nothing(scratch, stand_in):
    own = {
        "HOOKRUNNER_DATA": str(scratch / "mine"),
        "HOOKRUNNER_URL": stand_in.url,
        "HOOKRUNNER_NATS_URL": stand_in.url.replace("http", "nats"),
        "HOOKRUNNER_PORT": stand_in.url.rpartition(":")[2],
        "HOOKRUNNER_ROLE": "worker",
        "HOOKRUNNER_POLICY_FILE": "absent.toml",
        "TMPDIR": str(scratch),
    }

    process = hookrunner("demo", "--json", env=own, cwd=scratch)

    assert process.returncode == 0, process.stderr
    report = json.loads(process.stdout)
    assert [run["status"] for run in report["runs"]] == ["completed"] * 5
    assert "retrying" in [attempt["status"] for attempt in report["trace"]["attempts"]]
    assert (list(scratch.iterdir()), stand_in.requests) == ([], [])


def test_a_wrong_result_exits_1(scratch):
    shutil.copytree(ROOT / "handlers", scratch, dirs_exist_ok=True)
    (scratch / "pr-triage/handler.py").write_text("def handler(payload): ...")
    code = (
        "import pathlib, runner.cli.demo as demo, runner.cli.examples as examples; "
        "examples.examples_folder = pathlib.Path.cwd; raise SystemExit(demo.demo())"
    )

    process = subprocess.run(
        [sys.executable, "-c", code],
        cwd=scratch,
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=300,
    )

    assert process.returncode == 1
    assert "pr-triage should have answered" in process.stdout


def test_serve_stays_up_and_the_commands_that_it_prints_work(tmp_path, scratch):
    log = tmp_path / "demo.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "runner", "demo", "--serve"],
            env=clean_environment() | {"TMPDIR": str(scratch)},
            stdout=output,
        )
    try:
        eventually(lambda: "Ctrl-C" in log.read_text() or process.poll() is not None, 180)
        shown = log.read_text()
        env = dict(re.findall(r"(HOOKRUNNER_\w+)=(\S+)", shown))
        sent = hookrunner(*shlex.split(re.search("hookrunner (send .*)", shown)[1]), env=env)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    finally:
        process.kill()
        process.wait()

    assert f"Console: {env['HOOKRUNNER_URL']}" in shown
    assert "step 'book' was done before" in shown
    assert (sent.returncode, "pay_2" in sent.stdout) == (0, True)
    assert list(scratch.iterdir()) == []
