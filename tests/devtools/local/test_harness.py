"""The `app` fixture, on apps that are written here."""

import pytest

from runner.errors import InvalidInput
from tests.harness import app_files

NETWORK = '[[network]]\nhost = "api.example.com"'
URL = "https://api.example.com/items"
FETCH = f"""
import requests
def handler(payload):
    reply = requests.get({URL!r}, params={{"page": 1}})
    return [reply.status_code, reply.text]
"""


@pytest.fixture
def load(app, tmp_path):
    def write(code, manifest="", **files):
        for file, text in (app_files("trial", code, manifest) | files).items():
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).write_text(text)
        return app.load(tmp_path)

    return write


def test_replies_come_in_order_and_the_last_repeats_until_another_is_given(load):
    app = load(FETCH, NETWORK)
    app.http.respond("GET", URL, status=503)
    app.http.respond("get", URL, json=None)

    assert [app.run("t", {}).result for _ in range(3)] == [[503, ""], [200, "null"], [200, "null"]]
    app.http.respond("GET", URL, text="é")
    assert app.run("t", {}).result == [200, "é"]
    assert app.http.calls[0].url == f"{URL}?page=1"


@pytest.mark.parametrize(("timeout", "told"), [(False, "ConnectionError"), (True, "ReadTimeout")])
def test_the_fake_network_can_fail(load, timeout, told):
    app = load(FETCH, NETWORK)
    app.http.fail("GET", URL, timeout=timeout)

    assert told in app.run("t", {}).error.message


def test_a_call_with_no_reply_says_what_to_add(load):
    assert f'app.http.respond("GET", "{URL}' in load(FETCH, NETWORK).run("t", {}).error.message


def test_the_manifest_still_holds(load):
    app = load(FETCH)
    app.http.respond("GET", URL)

    assert (app.run("t", {}).error.kind, app.http.calls) == ("security", [])


def test_state_is_a_dict_on_both_sides(load):
    code = """
    from runner.sdk import state
    def handler(payload):
        state.set("token", "a-secret", secret=True)
        state.delete("old")
        return state.increment("n")
    """
    app = load(code)
    app.state.update(n=41, old=1)

    assert app.run("t", {}).result == 42
    assert dict(app.state) == {"n": 42, "token": "a-secret"}
    del app.state["n"]
    assert app.run("t", {}).result == 1


def test_a_fake_tool_that_crashes_shows_why(load):
    code = "from runner.sdk import tools\ndef handler(payload):\n    return tools.find(id=1)"
    app = load(code, 'tools = ["find"]')
    assert "app.tools" in app.run("t", {}).error.message

    app.tools["find"] = lambda id: {}["no such key"]
    assert "no such key" in app.run("t", {}).error.message


async def test_an_async_test_can_use_it_too(load):
    app = load("from other import N\ndef handler(payload):\n    return N", **{"other.py": "N = 7"})

    assert app.run("t", {}).result == 7


def test_samples_are_found_by_type(load):
    app = load("def handler(payload):\n    return payload.event", **{"events/sms.form": "a=b+c\n"})

    assert app.run("sms").result == {"a": "b c"}
    with pytest.raises(InvalidInput, match="Did you mean 'sms'"):
        app.run("smss")


def test_iparams_are_checked_as_at_install(load):
    manifest = '[iparams.n]\ntype = "integer"\nrequired = true'
    app = load("def handler(payload): ...", manifest)

    with pytest.raises(InvalidInput, match="n must be an integer"):
        app.run("paid", {}, iparams={"n": "1"})


@pytest.mark.parametrize(
    ("type", "status", "source", "told"),
    [
        ("other", "paid", None, "It takes: invoice"),
        ("invoice", "Paid", None, r"wants a\.status to be one of \['paid'\], and it is 'Paid'"),
        ("invoice", "paid", "app:other", "app:other, is not among `sources`"),
    ],
)
def test_an_event_that_the_app_would_not_get_says_why(load, type, status, source, told):
    manifest = '[[on]]\nevents = ["invoice"]\nmatch = { "a.status" = ["paid"] }'

    with pytest.raises(InvalidInput, match=told):
        load("def handler(payload): ...", manifest).run(
            type, {"a": {"status": status}}, source=source
        )


def test_a_test_with_no_app_near_it_is_told_to_load_one(app):
    with pytest.raises(InvalidInput, match=r"app\.load"):
        app.run("t", {})
