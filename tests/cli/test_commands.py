"""The client commands. Most run in this process, since a new one costs more than the command."""

import json
import socket
import subprocess
import sys

import pytest

from runner.cli import output
from runner.cli.main import main
from runner.errors import HookrunnerError
from tests.harness import app_files, clean_environment, hookrunner

CODE = """
from runner.sdk import Fail

def handler(payload):
    print("[bold]got\\x1b[2J", payload.meta.type)
    if payload.meta.type == "bad":
        raise Fail("as asked")
    return [payload.event, payload.iparams["size"]]
"""
MANIFEST = '[iparams.size]\ntype = "integer"\ndefault = 1\n[iparams.key]\ntype = "secret"'


@pytest.fixture
def cli(server, monkeypatch, capsys, tmp_path):
    """Run a command line, check its exit code, and give all that it printed, or its JSON."""
    monkeypatch.setattr("os.environ", clean_environment() | {"HOOKRUNNER_DATA": str(server.data)})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "event.json").write_text('{"a": 1}')

    def cli(line, code=0):
        monkeypatch.setattr(sys, "argv", ["hookrunner", *line.split()])
        output.console.cache_clear()
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == code, printed
        return json.loads(printed.out) if "--json" in line else printed.out + printed.err

    yield cli
    output.console.cache_clear()


@pytest.fixture
def app(server, name):
    server.setup(name, CODE, MANIFEST)
    return name


def test_an_app_goes_from_deploy_to_deletion(cli, name, tmp_path):
    for file, text in app_files(name, CODE, MANIFEST).items():
        (tmp_path / file).write_text(text)
    (tmp_path / "iparams.json").write_text('{"size": 2, "key": "hunter2-key"}')
    of = f"{name} --tenant {name}"
    assert "version 1 is live" in cli("deploy .")
    assert cli("deploy . --json")["version"] == 2
    installed = cli(f"install {of} --iparams iparams.json --set size=3 --pin 2 --json")
    assert (installed["iparams"], installed["pinned"]) == ({"size": 3, "key": "***"}, True)
    assert cli(f"rollback {name} --json")["version"] == 1
    assert "2 (pinned)" in cli(f"installations --tenant {name}")
    assert "on version 1" in cli(f"install {of} --unpin")
    assert cli(f"pause {of} --json")["paused"]
    assert not cli(f"resume {of} --json")["paused"]
    [run] = cli(f"send a event.json --tenant {name} --wait --json")["runs"]
    assert (run["version"], run["result"]) == (1, [{"a": 1}, 3])
    assert "Uninstall it first" in cli(f"app delete {name}", 2)
    assert cli(f"uninstall {of} --json")["deleted"]
    assert cli(f"app delete {name} --json")["deleted"]


def test_every_list_prints_a_table_or_one_json_value(cli, server, app):
    server.run(app)
    server.http.post(server.client.put_source(app, "in", "github", ["s"]).url)
    server.client.create_token("tenant", tenant=app)
    mine = ("events", "runs", "logs", "installations", "audit", "source list", "source refusals")
    every = ("app list", f"app versions {app}", "token list", "tenant list")
    for line in (*(f"{each} --tenant {app}" for each in mine), *every):
        assert app in json.dumps(cli(f"{line} --json")["items"]), line
        assert app in cli(line) or line.startswith(("source refusals", "app versions")), line
    assert "is missing" in cli(f"source refusals in --tenant {app}")


def test_an_empty_list_says_so(cli, name):
    assert "No runs" in cli(f"runs --tenant {name} --since 2h")
    assert cli(f"runs --tenant {name} --json") == {"items": [], "next": None}


def test_a_trace_shows_the_event_its_run_and_its_logs_as_plain_text(cli, server, app):
    run = server.run(app, type="orders/create")
    for id in (run.correlation_id, run.run_id):
        shown = cli(f"trace {id}")
        assert f"orders/create for {app}" in shown
        assert "attempt 1: completed" in shown
        assert r"[bold]got\x1b[2J" in shown
    assert set(cli(f"trace {run.correlation_id} --json")) >= {"events", "runs", "logs"}


def test_a_handler_that_fails_is_exit_code_1(cli, app):
    assert "as asked" in cli(f"send bad event.json --tenant {app} --wait", 1)
    [run] = cli(f"runs --tenant {app} --status failed --json")["items"]
    assert run["error"]["kind"] == "fail"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("send a missing.json --tenant t", "missing.json cannot be read"),
        ("send a broken.json --tenant t", "broken.json, line 2"),
        ("send a event.json --tenant a.b", "not a tenant name"),
        ("send a event.json", "--tenant"),
        ("send a event.json --tenant t --wait --timeout soon", '--timeout: write it like "500ms"'),
        ("install nothing --tenant t", "Deploy it first"),
        ("install nothing --tenant t --set size", "NAME=VALUE"),
        ("runs --since yesterday", "not a time"),
        ("runs --limit many", "many"),
        ("runs --status done", "completed"),
        ("trace nothing", "No event has"),
        ("source add stripe --tenant t", "--secret"),
        ("tenant erase t", "--yes"),
        ("deplyo", "deplyo"),
    ],
)
def test_bad_input_is_exit_code_2_and_says_what_is_wrong(cli, tmp_path, line, words):
    (tmp_path / "broken.json").write_text('{"a": 1,\n"b": oops}')
    assert words in cli(line, 2)
    assert words in cli(f"{line} --json", 2)["detail"]


def test_a_server_that_cannot_be_reached_is_exit_code_3(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        done = hookrunner("runs", "--json", env={"HOOKRUNNER_URL": url}, cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)["type"]) == (3, "urn:hookrunner:unavailable")
    assert "cannot be reached" in done.stderr


def test_a_server_that_fails_is_exit_code_3_and_json_gives_its_problem(stand_in):
    problem = HookrunnerError("It broke.").problem()
    stand_in.answer = lambda _: (500, problem)
    env = {"HOOKRUNNER_URL": stand_in.url, "HOOKRUNNER_TOKEN": "any"}
    process = hookrunner("runs", "--json", env=env)
    assert (process.returncode, json.loads(process.stdout)) == (3, problem)


def test_a_source_is_added_rotated_and_removed(cli, server, name):
    def status(secret):
        return server.http.post(url, headers={"authorization": f"Bearer {secret}"}).status_code

    url = f"{server.url}/hooks/{name}/in"
    assert cli(f"source add in --tenant {name} --scheme bearer --secret -old") == url + "\n"
    new = cli(f"source rotate in --tenant {name} --json")["secret"]
    assert (status("-old"), status(new), status("other")) == (202, 202, 401)
    cli(f"source remove in --tenant {name}")
    assert status(new) == 404


def test_a_token_is_created_used_and_revoked(cli, monkeypatch, name):
    made = cli(f"token create --role tenant --tenant {name} --expires-in 1h --json")
    with monkeypatch.context() as as_tenant:
        as_tenant.setenv("HOOKRUNNER_TOKEN", made["token"])
        assert "cannot do this" in cli("token list", 2)
    assert cli(f"token revoke {made['id']} --json")["revoked"]
    monkeypatch.setenv("HOOKRUNNER_TOKEN", made["token"])
    assert "revoked" in cli("runs", 2)


def test_rotating_the_key_leaves_installations_working(cli, server, app):
    assert cli("key rotate --json")["resealed"] >= 1
    assert server.run(app).result == [{}, 1]


def test_an_event_can_come_from_standard_input(server, app):
    done = server.cli("send", "a", "-", "--tenant", app, "--wait", "--json", input="[7]")
    assert json.loads(done.stdout)["runs"][0]["result"] == [[7], 1]


def test_waiting_for_a_duplicate_says_that_the_trace_is_the_first_ones(server, app):
    arguments = ("send", "a", "-", "--tenant", app, "--wait", "--event-id", "twice")
    sent = [server.cli(*arguments, input="[7]") for _ in range(2)]

    assert [done.returncode for done in sent] == [0, 0]
    assert ["already stored" in done.stderr for done in sent] == [False, True]


def test_following_logs_shows_the_old_ones_and_then_the_new_once_each(server, app):
    command = [sys.executable, "-m", "runner", "logs", "--follow", "--json", "--tenant", app]
    env = clean_environment() | {"HOOKRUNNER_DATA": str(server.data)}
    seen = []
    ids = [server.run(app).run_id]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as following:
        try:
            for _ in range(3):
                ids.append(server.run(app).run_id)
                seen.append(json.loads(following.stdout.readline())["run_id"])
        finally:
            following.kill()
    assert seen == ids[:3]
