import json
from collections import Counter

import pytest

from runner.client import Client, Forbidden, InvalidInput, NotFound
from tests.devtools.backtest.trials import CALLS_OUT, backtest, counts, finished
from tests.harness import StandIn, app_files, eventually, hookrunner, shared

NOTIFIES = """
import uuid
from datetime import datetime

import requests

def handler(payload):
    name = payload.event.get("repository", {}).get("full_name")
    note = {"id": str(uuid.uuid4()), "at": datetime.now().isoformat(), "repository": name}
    return [note, requests.post(payload.iparams["url"], json=note).json()]
"""
BY_CASE = """
from runner.sdk import Fail, state

def handler(payload):
    case = payload.event["case"]
    if case in (BROKEN):
        raise Fail("broken")
    state.set("last", "WRITTEN" if case == "calls_changed" else 0)
    if case == "cannot_tell":
        state.get("READ")
    return {"case": case, "total": "TOTAL" if case == "result_changed" else 0}
"""
READS_STATE = "from runner.sdk import state\ndef handler(payload): return state.get('a')"
FINE, FAILS = "def handler(payload): return 1", "def handler(payload): return 1 / 0"


def named(report, verdict):
    findings = [each for each in report["findings"] if each["verdict"] == verdict]
    return Counter(run["correlation_id"] for each in findings for run in each["runs"])


@pytest.fixture(scope="module")
def github(server):
    """Each payload by its correlation ID, after the app `github` has handled it."""
    files = sorted(shared("data/github").glob("*/*.json"))
    with StandIn() as chat:
        server.setup("github", NOTIFIES, CALLS_OUT, {"url": chat.url})
        sent = {
            server.client.send("github", file.parent.name, body).correlation_id: json.loads(body)
            for file in files
            for body in [file.read_bytes()]
        }

        def completed():
            return server.client.runs(tenant="github", status="completed", limit=1000).items

        eventually(lambda: len(completed()) == len(sent) == 271, 240)
        chat.requests.clear()
        yield sent, chat


def test_a_candidate_that_assumes_a_repository_is_stopped_with_the_right_events_named(
    server, github, write_app
):
    sent, chat = github
    assumes = NOTIFIES.replace('.get("repository", {})', '["repository"]')
    deploy = server.cli(
        "deploy", write_app("github", assumes, CALLS_OUT), "--backtest", 300, "--json"
    )
    assert deploy.returncode == 1, deploy.stderr
    report = json.loads(deploy.stdout)["backtest"]
    without = [id for id, payload in sent.items() if "repository" not in payload]
    assert without and named(report, "newly_failing") == Counter(without)
    assert report["findings"][0]["summary"].endswith("KeyError: 'repository' (handler.py, line 7)")
    assert report["counts"]["unchanged"] == 271 - len(without)
    assert server.client.app("github").version == 1 and chat.requests == []


def test_an_unchanged_app_that_uses_chance_and_the_clock_shows_no_changes(server, github):
    started = server.client.start_backtest(app_files("github", NOTIFIES, CALLS_OUT), 300)
    assert (started.status, started.done, started.total) == ("running", 0, 271)
    assert counts(finished(server.client, started)) == {"unchanged": 271}
    assert github[1].requests == []


def test_each_verdict_is_reported_with_its_runs_and_its_diff(server, name, write_app):
    verdicts = ["newly_failing", "result_changed", "calls_changed", "cannot_tell", "fixed"]
    server.setup(name, BY_CASE.replace("BROKEN", '"fixed", "unchanged"'))
    ids = {x: server.run(name, {"case": x}).correlation_id for x in [*verdicts, "unchanged"]}
    candidate = BY_CASE.replace("BROKEN", '"newly_failing", "unchanged"')
    for word in ("WRITTEN", "READ", "TOTAL"):
        candidate = candidate.replace(word, word.lower())
    deploy = server.cli("deploy", write_app(name, candidate), "--backtest", 10)
    assert deploy.returncode == 1
    [listed] = server.client.backtests(app=name).items
    findings = server.client.backtest(listed.id).findings
    assert [(x.verdict, x.runs[0].correlation_id) for x in findings] == list(ids.items())
    for text in (*ids.values(), '+  "total": "total"', '"value": "written"', "state.get read"):
        assert text in deploy.stdout
    assert deploy.stdout.splitlines()[-2:] == [
        "1 of 6 runs could not be judged: they are not passes.",
        "Nothing was deployed. Fix the failures, or use --force.",
    ]


def test_dry_run_only_reports_and_force_deploys_despite_failures(server, name, write_app):
    server.setup(name, FINE)
    server.run(name)
    for code, flags, exit_code, version in [
        (FINE, ["--dry-run"], 0, 1),
        (FAILS, ["--dry-run", "--force"], 1, 1),
        (FINE.replace("1", "2"), [], 0, 2),
        (FAILS, ["--force"], 0, 3),
    ]:
        deploy = server.cli("deploy", write_app(name, code), "--backtest", 5, *flags)
        assert (deploy.returncode, server.client.app(name).version) == (exit_code, version)


def test_only_the_last_runs_are_played(server, name):
    server.setup(name, FINE)
    *_, last = (server.run(name) for _ in range(3))
    [finding] = backtest(server.client, name, FAILS, runs=1).findings
    assert [run.run_id for run in finding.runs] == [last.run_id]
    with pytest.raises(InvalidInput, match="runs"):
        backtest(server.client, name, FINE, runs=0)


def test_nothing_is_written_emitted_or_charged(server, name):
    code = """
        from runner.sdk import budget, emit, state, step
        def handler(payload):
            budget.spend(1)
            emit("counted")
            seen = [state.get("mark"), state.increment("count")]
            step("mark", lambda: state.set("mark", "live"))
            return seen
    """
    server.setup(name, code)
    server.client.create_budget(name, 10, tenant=name)
    server.run(name)
    eventually(lambda: len(server.client.events(tenant=name).items) == 2)
    candidate = code.replace('"live"', '"candidate"').replace("counted", "other")
    assert counts(backtest(server.client, name, candidate)) == {"calls_changed": 1}
    assert server.client.budget_status(name).spent == 1
    assert len(server.client.events(tenant=name).items) == 2
    assert len(server.client.runs(tenant=name).items) == 1
    assert server.run(name).result == ["live", 2]


def test_a_version_that_drops_a_host_that_it_calls_is_newly_failing(server, name, stand_in):
    server.setup(name, NOTIFIES, CALLS_OUT, {"url": stand_in.url})
    server.run(name)
    report = backtest(server.client, name, NOTIFIES, '[iparams.url]\ntype = "url"')
    assert counts(report) == {"newly_failing": 1} and "not declared" in report.findings[0].summary


def test_code_that_differs_from_itself_is_not_called_changed(server, name):
    code = "import time\ndef handler(payload): return time.monotonic_ns()"
    server.setup(name, code)
    server.run(name)
    assert counts(backtest(server.client, name, code)) == {"cannot_tell": 1}


def test_a_run_that_passed_but_does_not_play_back_is_not_called_fixed(server, name):
    manifest = '[iparams.key]\ntype = "secret"'
    code = "def handler(payload): assert payload.iparams['key'].startswith('real')"
    server.setup(name, code, manifest, {"key": "real-key"})
    server.run(name)
    assert counts(backtest(server.client, name, FINE, manifest)) == {"cannot_tell": 1}


def test_a_cut_off_recording_is_never_a_pass(server, name, stand_in, write_app, tmp_path):
    stand_in.answer = lambda request: (200, ["x" * (1 << 20)])
    code = NOTIFIES.replace(".json()]", ".ok]")
    server.setup(name, code, CALLS_OUT, {"url": stand_in.url})
    run, folder = server.run(name), write_app(name, code, CALLS_OUT)
    pull = server.cli("pull", run.run_id, "--output", file := tmp_path / "cut.json")
    assert run.success and "cut off" in pull.stderr
    local = hookrunner("run", folder, "--fixture", file)
    assert local.returncode == 1 and "cut off" in local.stderr
    deploy = server.cli("deploy", folder, "--backtest", 5, "--json")
    report = json.loads(deploy.stdout)["backtest"]
    assert [(x["verdict"], "cut off" in x["summary"]) for x in report["findings"]] == [
        ("cannot_tell", True)
    ]
    assert "1 of 1 runs could not be judged" in deploy.stderr


@pytest.mark.parametrize("turned_off_for", ["app", "tenant"])
def test_a_recording_that_was_turned_off_is_reported_as_missing(server, name, turned_off_for):
    server.setup(name, READS_STATE, "record = false" if turned_off_for == "app" else "")
    server.client.set_recording(name, turned_off_for != "tenant")
    fixture = server.client.fixture(server.run(name).run_id)
    assert (fixture.recording, fixture.calls) == ("missing", [])
    [finding] = backtest(server.client, name, READS_STATE).findings
    assert finding.verdict == "cannot_tell" and "missing" in finding.summary


def test_a_run_whose_installation_is_gone_cannot_be_told(server, name):
    server.setup(name, FINE)
    server.run(name)
    server.client.uninstall(name, name)
    assert counts(backtest(server.client, name, FINE)) == {"cannot_tell": 1}


def test_a_developers_first_deploy_says_that_there_is_nothing_to_backtest(server, name, write_app):
    token = server.client.create_token("developer", name=name).token
    env = {"HOOKRUNNER_URL": server.url, "HOOKRUNNER_TOKEN": token}
    deploy = hookrunner("deploy", write_app(name, FINE), "--backtest", 5, env=env)
    assert deploy.returncode == 0 and "no runs to backtest" in deploy.stdout


def test_a_developer_reaches_only_their_own_apps_runs(server, name):
    def as_role(role, suffix, **options):
        token = server.client.create_token(role, name=name + suffix, **options).token
        return Client(server.url, token)

    with as_role("developer", "a") as owner, as_role("developer", "b") as other:
        owner.deploy(app_files(name, FINE))
        server.client.install(name, name)
        run = server.run(name)
        assert owner.fixture(run.run_id).run_id == run.run_id
        report = backtest(owner, name, FINE)
        assert counts(report) == {"unchanged": 1}
        with pytest.raises(NotFound):
            other.fixture(run.run_id)
        with pytest.raises(Forbidden):
            backtest(other, name, FINE)
        with pytest.raises(NotFound):
            other.backtest(report.id)
        assert other.backtests().items == []
    for role, options in (("viewer", {}), ("tenant", {"tenant": name})):
        with as_role(role, role, **options) as client, pytest.raises(Forbidden):
            client.fixture(run.run_id)


def test_erasing_a_tenant_removes_the_reports_that_quote_it(server, name):
    server.setup(name, FINE)
    server.run(name)
    report = backtest(server.client, name, FAILS)
    server.client.erase_tenant(name)
    with pytest.raises(NotFound):
        server.client.backtest(report.id)
