import json

import pytest

from runner.client import Conflict, InvalidInput
from tests.devtools.backtest.trials import CALLS_OUT
from tests.harness import StandIn, hookrunner

BROKEN = """
import httpx

def handler(payload):
    customer = httpx.get(payload.iparams["url"] + "/customers/" + payload.event["id"]).json()
    return customer["address"]["city"]
"""
FIXED = BROKEN.replace('customer["address"]["city"]', '(customer["address"] or {}).get("city")')
ONCE = "[retry]\nattempts = 1\n"
FAILING_LINE = 'File "handler.py", line 5, in handler'


@pytest.fixture(scope="module")
def incident(server, tmp_path_factory):
    """The file of a run that failed on an odd reply, from a service that has since stopped."""
    with StandIn(lambda request: (200, {"address": None})) as crm:
        server.setup("incident", BROKEN, ONCE + CALLS_OUT, {"url": crm.url})
        run = server.run("incident", {"id": "c_1"})
    assert run.status == "failed" and FAILING_LINE in run.error.traceback
    folder = tmp_path_factory.mktemp("incident")
    pulled = server.cli("pull", run.run_id, cwd=folder)
    assert pulled.returncode == 0, pulled.stderr
    return folder / f"{run.run_id}.json"


@pytest.fixture
def play(app, server, write_app, tmp_path):
    """Pulls a run, and plays it against this code."""

    def play(run, code, manifest=""):
        (file := tmp_path / "run.json").write_text(
            server.client.fixture(run.run_id).model_dump_json()
        )
        return app.load(write_app(run.app, code, manifest)).play(file)

    return play


def test_a_fixture_is_one_readable_file(incident):
    fixture = json.loads(text := incident.read_text())
    assert fixture["event"] == {"id": "c_1"} and fixture["recording"] == "complete"
    [call] = fixture["calls"]
    assert call["arguments"]["url"] == fixture["iparams"]["url"] + "/customers/c_1"
    assert call["answer"]["body"] == '{"address": null}' and text.count("\n") > 30


def test_a_run_fails_locally_on_the_same_line_and_passes_once_fixed(incident, write_app):
    failed = hookrunner("run", write_app("a", BROKEN, CALLS_OUT), "--fixture", incident, "--json")
    assert failed.returncode == 1
    assert json.loads(failed.stdout)["error"] == json.loads(incident.read_text())["error"]
    passed = hookrunner("run", write_app("a", FIXED, CALLS_OUT), "--fixture", incident)
    assert passed.returncode == 0, passed.stderr


def test_an_incident_is_a_regression_test_in_one_line(app, incident, write_app):
    failed = app.load(write_app("broken", BROKEN, CALLS_OUT)).play(incident)
    assert FAILING_LINE in failed.error.traceback
    assert app.load(write_app("fixed", FIXED, CALLS_OUT)).play(incident).success


def test_debug_opens_pdb_at_the_failing_line_and_says_that_it_is_unconfined(incident, write_app):
    folder = write_app("a", BROKEN, CALLS_OUT)
    session = hookrunner(
        "run", folder, "--fixture", incident, "--debug", "--json", input="p customer\nquit\n"
    )
    assert "outside the sandbox" in session.stderr
    assert f"> {folder}/handler.py(5)handler()" in session.stderr
    assert "(Pdb) {'address': None}" in session.stderr
    assert session.returncode == 1 and json.loads(session.stdout)["error"]["kind"] == "runtime"


def test_debug_stops_in_the_apps_own_frame_when_a_library_raises(incident, write_app):
    code = "import json\ndef handler(payload):\n    print('before')\n    json.loads('{')"
    session = hookrunner("run", write_app("a", code), "--fixture", incident, "--debug", input="")
    assert "handler.py(4)handler()" in session.stderr and "before" in session.stderr


def test_a_call_that_was_never_recorded_fails_and_cannot_be_caught(app, incident, write_app):
    code = """
        import httpx
        def handler(payload):
            try:
                httpx.get(payload.iparams["url"] + "/other")
            except BaseException:
                pass
    """
    result = app.load(write_app("a", code, CALLS_OUT)).play(incident)
    assert result.error.kind == "unrecorded" and "/other" in result.error.message


def test_an_edited_event_is_used(app, incident, write_app, tmp_path):
    (edited := tmp_path / "edited.json").write_text(
        json.dumps(json.loads(incident.read_text()) | {"event": {"id": "c_2"}})
    )
    echo = write_app("a", "def handler(payload): return payload.event")
    assert app.load(echo).play(edited).result == {"id": "c_2"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: text.replace('"arguments"', '"argument"'),
        lambda text: text.replace('"status": 200', '"state": 200'),
        lambda text: text.replace('"seed": "', '"seed": "z'),
    ],
)
def test_a_damaged_fixture_is_bad_input(app, incident, write_app, tmp_path, damage):
    (file := tmp_path / "damaged.json").write_text(damage(incident.read_text()))
    with pytest.raises(InvalidInput, match=r"damaged\.json"):
        app.load(write_app("a", FIXED, CALLS_OUT)).play(file)


def test_playback_repeats_the_seeds_the_start_time_and_the_order_of_sets(server, name, play):
    code = """
        import datetime, random, uuid
        def handler(payload):
            chance = [uuid.uuid4(), random.random(), list(set("abcdefghijklmnop"))]
            return {"chance": chance, "now": datetime.datetime.now(datetime.UTC).timestamp()}
    """
    server.setup(name, code)
    run = server.run(name)
    assert play(run, code).result == run.result | {"now": run.started_at.timestamp()}


def test_every_kind_of_call_and_refusal_is_played_back(server, name, play, stand_in):
    code = """
        import httpx
        from runner.sdk import BudgetError, budget, emit, policy, state, step
        def handler(payload):
            got = [state.get("n"), state.increment("n"), state.set("k", 1, if_absent=True)]
            got += [step("fetch", lambda: httpx.get(payload.iparams["url"]).content.hex())]
            got += [emit("seen"), policy.check("deploy")["allowed"], budget.spend(1)]
            try:
                budget.spend(100)
            except BudgetError as error:
                return [*got, str(error), budget.remaining()]
    """
    stand_in.answer = lambda request: (200, b"\xff\x00")
    server.setup(name, code, CALLS_OUT, {"url": stand_in.url})
    server.client.create_budget(name, 10, tenant=name)
    server.run(name)
    second = server.run(name)
    assert second.result[:4] == [1, 2, False, "ff00"]
    assert play(second, code, CALLS_OUT).result == second.result


def test_calls_to_one_url_get_their_own_replies_in_any_order(server, name, play, stand_in):
    code = """
        import httpx
        def handler(payload):
            return {x: httpx.post(payload.iparams["url"], content=x).text for x in ORDER}
    """
    stand_in.answer = lambda request: (200, request.body.upper())
    server.setup(name, code.replace("ORDER", "'ab'"), CALLS_OUT, {"url": stand_in.url})
    played = play(server.run(name), code.replace("ORDER", "'ba'"), CALLS_OUT)
    assert played.result == {"a": "A", "b": "B"}


def test_each_attempt_has_its_own_recording(server, name):
    code = """
        from runner.sdk import Retry, step
        def handler(payload):
            step("once", lambda: 1)
            if payload.meta.attempt == 1:
                raise Retry(after=0)
    """
    server.setup(name, code)
    run_id = server.run(name).run_id
    first, last = server.client.fixture(run_id, attempt=1), server.client.fixture(run_id)
    assert [each["call"] for each in first.calls] == ["step.get", "step.save"]
    assert (last.status, [each["call"] for each in last.calls]) == ("completed", ["step.get"])
    with pytest.raises(Conflict, match="no such attempt"):
        server.client.fixture(run_id, attempt=3)
