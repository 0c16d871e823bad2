import base64
import json

import pytest

from runner.model.masking import Masker
from runner.model.recordings import body_of
from runner.runtime.recording import Recorder
from tests.devtools.backtest.trials import CALLS_OUT, backtest, counts, finished

KEY, HOOK, STORED, ISSUED, COOKIE = (
    f"{word}-0123456789/abc+def" for word in ("iparam", "hook", "stored", "issued", "cookie")
)
MANIFEST = (
    CALLS_OUT
    + """
[iparams.api_key]
type = "secret"

[iparams.hook]
type = "secret"

[retry]
attempts = 1
"""
)
HANDLES_SECRETS = """
import httpx
from runner.sdk import state, step

def handler(payload):
    url, key = payload.iparams["url"], payload.iparams["api_key"]
    assert payload.event["proof"] == key
    login = httpx.post(url + "/login", auth=("me", key), params={"k": key}, json=[key]).json()
    token = step("login", lambda: login["access_token"])
    state.set("session", login["opaque"], secret=True)
    httpx.get(url + "/orders", params={"t": token}, headers={"X-Mine": state.get("session")})
    httpx.post(payload.iparams["hook"], json={"text": "hello"})
    return {"tail": TAIL}
"""


def assert_clean(record):
    assert "0123456789" not in record.model_dump_json()


@pytest.fixture
def installed(server, name, stand_in):
    reply = {"access_token": ISSUED, "opaque": STORED, "echo": KEY}
    stand_in.answer = lambda request: (200, reply, {"Set-Cookie": f"sid={COOKIE}; Path=/"})
    iparams = {"url": stand_in.url, "api_key": KEY, "hook": f"{stand_in.url}/{HOOK}"}
    server.setup(name, HANDLES_SECRETS.replace("TAIL", "1"), MANIFEST, iparams)


def test_no_secret_is_in_a_fixture_or_a_report_and_the_run_still_plays(server, name, installed):
    run = server.run(name, {"proof": KEY})
    assert run.success, run.error
    assert_clean(fixture := server.client.fixture(run.run_id))
    assert base64.b64encode(f"me:{KEY}".encode()).decode() not in fixture.model_dump_json()
    assert fixture.event == {"proof": fixture.iparams["api_key"]} and len(fixture.calls) == 7
    everything = "repr([payload.iparams, payload.event, login, state.get('session')])[::-1]"
    report = backtest(server.client, name, HANDLES_SECRETS.replace("TAIL", everything), MANIFEST)
    assert counts(report) == {"result_changed": 1}
    assert "nidnats" in report.findings[0].diff and "9876543210" not in report.model_dump_json()


def test_a_secret_that_was_changed_since_the_run_stays_hidden(server, name, stand_in):
    code = """
        import httpx
        def handler(payload):
            httpx.get(payload.iparams["url"] + "/" + payload.iparams["api_key"])
            raise ValueError(payload.iparams["api_key"], payload.event["token"])
    """
    server.setup(name, code, MANIFEST, {"url": stand_in.url, "api_key": KEY})
    run = server.run(name, {"token": KEY})
    server.client.install(name, name, set={"api_key": "another-0123456789"})
    assert_clean(server.client.fixture(run.run_id))
    assert_clean(report := backtest(server.client, name, "def handler(payload): pass", MANIFEST))
    assert counts(report) == {"fixed": 1}


def test_an_iparam_that_became_a_secret_since_the_run_is_hidden(server, name):
    code = "from runner.sdk import state\ndef handler(p): state.set('a', p.iparams['mine'])"
    server.setup(name, code, '[iparams.mine]\ntype = "text"', {"mine": KEY})
    run = server.run(name)
    assert KEY in server.client.fixture(run.run_id).model_dump_json()
    server.deploy(name, code, '[iparams.mine]\ntype = "secret"')
    assert_clean(server.client.fixture(run.run_id))


@pytest.mark.parametrize("call", ["state.set('a', payload.iparams)", "pass"])
def test_a_lone_files_iparams_are_hidden_before_and_after_they_change(server, name, call):
    code = f"""from runner.sdk import Fail, state\ndef handler(payload):
        {call}
        raise Fail(str(payload.iparams))
    """
    server.client.deploy({f"{name}.py": code})
    server.client.install(name, name, {"crm": {"logins": [KEY]}, "state": "paid", "most": 3})
    run = server.run(name, {"status": "paid"})
    assert KEY in run.error.message
    assert_clean(fixture := server.client.fixture(run.run_id))
    assert fixture.event == {"status": "paid"} and fixture.iparams["most"] == 3
    server.client.install(name, name, {"crm": "changed"})
    assert_clean(server.client.fixture(run.run_id))
    candidate = {f"{name}.py": "def handler(payload): pass"}
    assert_clean(finished(server.client, server.client.start_backtest(candidate, 1)))


def test_a_secret_in_a_binary_event_is_hidden(server, name):
    server.setup(name, "def handler(payload): pass", MANIFEST, {"api_key": KEY})
    sent = server.client.send(name, "test", b"\xff" + KEY.encode(), content_type="image/png")
    [run] = server.wait(sent.correlation_id).runs
    fixture = server.client.fixture(run.run_id)
    assert base64.b64decode(fixture.body_base64) == b"\xff" + fixture.iparams["api_key"].encode()


def recorded(reply, *later):
    recorder = Recorder()
    request = {"method": "GET", "url": "https://example.com/", "headers": []}
    answer = {"status": 200, "headers": [], "body": reply}
    recorder.add({"call": "http", "arguments": request, "answer": answer}, b"")
    for call, arguments in later:
        recorder.add({"call": call, "arguments": arguments, "answer": None}, b"")
    return recorder.finish(Masker(), None)


@pytest.mark.parametrize(
    "reply",
    [
        b'{"data": {"refreshToken": "t0p\\/s3cret"}}',
        b'{"name": "\xc4\xb0", "Private-Key": "t0p/s3cret"}',
        b'{"next": "https://example.com/?key=t0p%2Fs3cret"}',
        b'{"url": "https://me:t0p%2Fs3cret@example.com/"}',
        b"access_token=t0p%2Fs3cret&scope=repo",
        b"<Auth><SessionToken>t0p/s3cret</SessionToken></Auth>",
        b'\xff{"token": "t0p/s3cret"}',
    ],
)
def test_a_token_in_a_reply_is_masked_wherever_it_goes(reply):
    http, saved = recorded(reply, ("step.save", {"name": "a", "value": "t0p/s3cret"}))["calls"]
    assert b"s3cret" not in body_of(http["answer"]) and saved["arguments"]["value"] == "***"


@pytest.mark.parametrize("start", ["sk_live_", "ghp_", "xoxb-", "eyJhbGciOiJ9.eyJzdWIiOiJ9."])
def test_a_token_is_known_by_its_shape(start):
    [call] = recorded(f"Use {start}0123456789 now".encode())["calls"]
    assert call["answer"]["body"] == "Use *** now"


def test_state_that_is_named_as_a_credential_is_masked():
    calls = recorded(b"", ("state.set", {"key": "crm_token", "value": "t0p/s3cret"}))["calls"]
    assert calls[1]["arguments"] == {"key": "crm_token", "value": "***"}


def test_a_flag_with_a_credentials_name_leaves_the_json_whole():
    reply = {"next": "/items?with_token=true", "more": True}
    [call] = recorded(json.dumps(reply).encode())["calls"]
    assert json.loads(call["answer"]["body"]) == reply


def test_a_reply_with_too_many_tokens_to_mask_is_not_kept():
    recording = recorded(json.dumps([{"token": f"token-{n}"} for n in range(300)]).encode())
    assert (recording["calls"], recording["cut"]) == ([], True)
