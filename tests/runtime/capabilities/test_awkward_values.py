"""Secrets and awkward text, from the sender to what a person reads."""

import base64
import json
from urllib.parse import quote

import pytest

from tests.harness import app_files, hookrunner

NUMBER = 8202522731445525542
TEXT = "nul\0 half\ud800 \x1b[2J\x1b]0;title\x07 \x9b31m [bold]end"
AWKWARD = """
import logging
from runner.sdk import Fail, state, step
def handler(payload):
    text, number = payload.event["text"], payload.event["number"]
    print(text, number)
    logging.warning(text, extra={"text": text, "number": number})
    if payload.event["fail"]:
        raise Fail(f"{text} {number}")
    state.set(text, {text: [text, number]})
    return step(text, lambda: state.get(text))
"""
SECRET = 'p@ss/wörd "7" +x'
LEAKY = """
import base64, json, logging, urllib.parse, httpx
def handler(payload):
    key = payload.iparams["key"]
    forms = [key, urllib.parse.quote(key), json.dumps(key), base64.b64encode(key.encode()).decode()]
    print(*forms)
    logging.error("with %s", key, extra={"forms": forms})
    if payload.event:
        httpx.get(f"{payload.event}/{forms[1]}", params={"key": key}).raise_for_status()
    return {key: forms}
"""
LEAKY_MANIFEST = """
[iparams.key]
type = "secret"
[[network]]
host = "127.0.0.1"
[retry]
attempts = 1
"""


def assert_harmless(process):
    shown = process.stdout + process.stderr
    assert not set(shown) & set("\0\x1b\x07\x9b")
    assert str(NUMBER) in shown
    assert "[bold]end" in shown


def assert_masked(shown):
    assert "***" in shown
    forms = ("p@ss", "p%40ss", quote(SECRET)[-12:], base64.b64encode(SECRET.encode()).decode()[:12])
    assert [form for form in forms if form in shown] == []


def write_app(folder, code, manifest, event):
    for file, text in (app_files("local", code, manifest) | {"e.json": json.dumps(event)}).items():
        (folder / file).write_text(text)
    return ["run", folder, "--event", folder / "e.json"]


def check_record(record, entries, fail):
    if fail:
        assert (record["status"], record["error"]["message"]) == ("failed", f"{TEXT} {NUMBER}")
    else:
        assert (record["status"], record["result"]) == ("completed", {TEXT: [TEXT, NUMBER]})
    assert entries[0]["message"] == f"{TEXT} {NUMBER}"
    assert {"text": TEXT, "number": NUMBER}.items() <= entries[1]["fields"].items()


@pytest.mark.parametrize("fail", [False, True])
def test_awkward_values_reach_a_final_status_on_the_server(server, name, tmp_path, fail):
    server.setup(name, AWKWARD)
    (file := tmp_path / "e.json").write_text(
        json.dumps({"text": TEXT, "number": NUMBER, "fail": fail})
    )

    sent = server.cli("send", "test", file, "--tenant", name, "--wait", "--correlation-id", name)

    assert sent.returncode == fail
    assert_harmless(sent)
    assert_harmless(server.cli("logs", "--tenant", name))
    assert_harmless(as_json := server.cli("trace", name, "--json"))
    trace = json.loads(as_json.stdout)
    check_record(trace["runs"][0], trace["logs"][0]["entries"], fail)


@pytest.mark.parametrize("fail", [False, True])
def test_awkward_values_pass_through_a_local_run(tmp_path, fail):
    command = write_app(tmp_path, AWKWARD, "", {"text": TEXT, "number": NUMBER, "fail": fail})

    assert_harmless(hookrunner(*command))
    assert_harmless(as_json := hookrunner(*command, "--json"))
    record = json.loads(as_json.stdout)
    check_record(record, record["logs"], fail)


@pytest.mark.parametrize("fail", [False, True])
def test_a_secret_iparam_is_masked_wherever_the_server_shows_a_run(run, server, stand_in, fail):
    stand_in.answer = lambda _: (500, b"")

    result = run(LEAKY, LEAKY_MANIFEST, stand_in.url if fail else "", {"key": SECRET})

    assert (result.success, len(stand_in.requests)) == (not fail, fail)
    assert_masked(server.http.get(f"/v1/traces/{result.correlation_id}").text + server.log)


def test_a_secret_iparam_is_masked_in_a_local_run(tmp_path, stand_in):
    stand_in.answer = lambda _: (500, b"")
    command = write_app(tmp_path, LEAKY, LEAKY_MANIFEST, stand_in.url)

    process = hookrunner(
        *command, "--set", f"key={SECRET}", env={"HOOKRUNNER_ALLOW_PRIVATE_NETWORKS": "127.0.0.1"}
    )

    assert "HTTPStatusError" in process.stderr
    assert_masked(process.stdout + process.stderr)
