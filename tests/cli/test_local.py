import json
import signal
import subprocess
import sys

import pytest

from runner.devtools.local.scaffold import scaffold
from tests.harness import ROOT, clean_environment, eventually, hookrunner

ECHO = "def handler(payload):\n    return [payload.meta.type, payload.event, payload.iparams]"


@pytest.fixture
def made(tmp_path):
    scaffold(tmp_path / "my-app")
    return tmp_path / "my-app"


def test_new_apps_pass_their_own_tests_side_by_side(tmp_path):
    first, second = (hookrunner("init", name, cwd=tmp_path) for name in ("one", "My App"))

    tested = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=tmp_path,
        env=clean_environment(),
        capture_output=True,
        text=True,
    )

    assert "hookrunner run one" in first.stdout
    assert "hookrunner run 'My App'" in second.stdout
    assert (tested.returncode, "4 passed" in tested.stdout) == (0, True), tested.stdout


def test_an_apps_tests_need_no_plugin_under_the_checkouts_own_settings(made):
    options = ["-q", "-p", "no:asyncio", "-c", ROOT / "pyproject.toml", "--rootdir", made]
    tested = subprocess.run(
        [sys.executable, "-m", "pytest", *options, made],
        env=clean_environment(),
        capture_output=True,
        text=True,
    )

    assert (tested.returncode, "2 passed" in tested.stdout) == (0, True), tested.stderr


def test_init_overwrites_nothing(made):
    (made / "handler.py").write_text("mine")

    process = hookrunner("init", made)

    assert (process.returncode, "already exists" in process.stderr) == (2, True)
    assert (made / "handler.py").read_text() == "mine"


def test_run_prints_the_result_alone_on_standard_output(made):
    process = hookrunner("run", cwd=made)

    assert json.loads(process.stdout) == {"text": "Acme Ltd paid 49.00 EUR", "posted": False}
    assert (process.returncode, "completed" in process.stderr) == (0, True)


def test_run_makes_real_calls_and_gives_a_record_with_its_logs(made, stand_in):
    process = hookrunner(
        *("run", made, "--set", f"webhook_url={stand_in.url}", "--json"),
        env={"HOOKRUNNER_ALLOW_PRIVATE_NETWORKS": "127.0.0.0/8"},
    )

    record = json.loads(process.stdout)
    assert (record["status"], record["event_type"]) == ("completed", "invoice_paid")
    assert record["logs"][1]["message"] == f"POST {stand_in.url}/ → 200"
    assert json.loads(stand_in.requests[0].body) == {"text": record["logs"][0]["message"]}


def test_a_lone_file_takes_files_from_windows_editors(tmp_path):
    (tmp_path / "echo.py").write_text(ECHO, "utf-8-sig", newline="\r\n")
    (tmp_path / "paid.json").write_text('{"é": 1}\n', "utf-16", newline="\r\n")
    (tmp_path / "p.json").write_text('{"a": "é"}\n', "utf-8-sig", newline="\r\n")

    process = hookrunner(
        "run", "echo.py", "--event", "paid.json", "--iparams", "p.json", "--set=b=2", cwd=tmp_path
    )

    assert json.loads(process.stdout) == ["paid", {"é": 1}, {"a": "é", "b": 2}]


def test_a_failing_handler_exits_1_with_the_authors_line(made):
    process = hookrunner("run", made, "--event", "-", input="{}")

    assert (process.returncode, process.stdout) == (1, "")
    assert 'invoice = payload.event["invoice"]' in process.stderr
    assert "KeyError: 'invoice'" in process.stderr


@pytest.mark.parametrize(
    ("options", "told"),
    [
        (["--event", "absent.json"], "absent.json cannot be read"),
        (["--event", "handler.py"], "handler.py, line 1: this is not valid JSON"),
        (["--set", "webhook=x"], "Did you mean 'webhook_url'?"),
        (["--type", "other"], "pick a sample with --type: invoice_paid"),
    ],
)
def test_bad_input_exits_2_and_says_what_to_do(made, options, told):
    process = hookrunner("run", *options, cwd=made)

    assert process.returncode == 2
    assert told in process.stderr


def test_watch_runs_again_on_save_and_outlasts_mistakes(made, tmp_path):
    log = tmp_path / "watch.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "runner", "run", made, "--watch"],
            env=clean_environment(),
            stdout=output,
            stderr=output,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def save(file, text, expected):
        (made / "draft").write_text(text)
        (made / "draft").replace(made / file)
        eventually(lambda: expected in log.read_text(), 60, expected)

    try:
        eventually(lambda: "Watching" in log.read_text(), 60)
        save("handler.py", "def handler(:", "handler.py, line 1")
        save("handler.py", ECHO, "inv_1001")
        save("events/invoice_paid.json", "{", "not valid JSON")
        save("events/invoice_paid.json", '"second event"', "second event")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    finally:
        process.kill()
        process.wait()
    assert "Traceback" not in log.read_text()


def test_check_passes_a_sound_app(made):
    process = hookrunner("check", made, "--json")

    assert json.loads(process.stdout) == {"ok": True, "name": "my-app", "faults": []}
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("file", "text", "told"),
    [
        ("handler.py", "\nimport ctypes\ndef handler(payload): ...", "handler.py, line 2"),
        ("handler.py", "def handle(payload): ...", "handler"),
        ("app.toml", 'name = "a"\ntool = []', "line 2: unknown key 'tool'. Did you mean 'tools'?"),
        ("events/broken.json", "{", "broken.json, line 1"),
    ],
)
def test_check_exits_1_and_names_the_fault(made, file, text, told):
    (made / file).write_text(text)

    process = hookrunner("check", made)

    assert process.returncode == 1
    assert told in process.stdout


def test_doctor_reports_each_layer_and_what_is_wrong(tmp_path):
    sound = hookrunner("doctor", "--json", cwd=tmp_path)
    broken = hookrunner("doctor", cwd=tmp_path, env={"HOOKRUNNER_TOOLS": "absent_tools"})

    checks = {each["name"]: each["status"] for each in json.loads(sound.stdout)["checks"]}
    assert [checks[name] for name in ("language", "seccomp", "landlock", "limits")] == ["ok"] * 4
    assert (sound.returncode, broken.returncode) == (0, 1)
    assert "'absent_tools' did not load" in broken.stdout
    assert list(tmp_path.iterdir()) == []
