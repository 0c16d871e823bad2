import asyncio
import json
import socket
from datetime import date
from itertools import islice

import pytest

from runner.client import AsyncClient, Client, InvalidInput, NotFound, Unavailable
from runner.model.runs import Logs, Result
from tests.harness import app_files, clean_environment

ECHO = "def handler(payload):\n    print('seen')\n    return payload.event\n"


@pytest.fixture
def unconfigured(monkeypatch, tmp_path):
    monkeypatch.setattr("os.environ", clean_environment())
    monkeypatch.chdir(tmp_path)
    return monkeypatch


def test_values_ids_and_bytes_go_and_come_back_unchanged(server, name):
    server.setup(name, ECHO)
    event = {"big": 10**30, "on": date(2026, 1, 31)}
    ids = f"{name}/é ?#%2F"
    sent = server.client.send(name, "a", event, event_id=ids, correlation_id=ids)
    assert (sent.event_id, sent.correlation_id, sent.duplicate) == (ids, ids, False)
    assert server.client.send(name, "a", {}, event_id=ids).duplicate
    assert server.wait(ids).runs[0].result == {"big": 10**30, "on": "2026-01-31"}
    server.client.send(name, "a", b"\xff\0", content_type="image/png")
    assert server.client.event_body(server.client.events(tenant=name).items[0].number) == b"\xff\0"


def test_an_id_that_a_header_cannot_carry_is_bad_input(server, name):
    with pytest.raises(InvalidInput, match="header"):
        server.client.send(name, "a", {}, event_id="a\nb")


def test_runs_and_events_are_paged_newest_first(server, name):
    server.setup(name, ECHO)
    ids = [server.run(name).event_id for _ in range(3)]
    for fetch in (server.client.runs, server.client.events):
        first = fetch(tenant=name, limit=2)
        rest = fetch(tenant=name, limit=2, cursor=first.next)
        assert [each.event_id for each in first.items + rest.items] == ids[::-1]
        assert rest.next is None


def test_the_stream_gives_what_follows_the_call(server, name):
    server.setup(name, ECHO)
    with Client(server.url, server.token) as client:
        stream = client.stream(tenant=name)
        server.run(name, "a\u2028b\nc")
        records = {type(each): each for each in islice(stream, 2)}
    assert records[Result].result == "a\u2028b\nc"
    assert records[Logs].entries[0].message == "seen"


async def test_the_async_client_makes_the_same_calls(server, name):
    async with AsyncClient(server.url, server.token) as client:
        await client.deploy(app_files(name, ECHO))
        assert await client.install(name, name) == server.client.installation(name, name)
        with pytest.raises(NotFound):
            await client.run("run_0")
        with pytest.raises(InvalidInput):
            await anext(client.stream(tenant="not.valid"))
        stream = client.stream(tenant=name)
        first = asyncio.ensure_future(anext(stream))
        async with asyncio.timeout(60):
            while not first.done():  # an event from before the stream has connected is not in it
                await client.send(name, "a", {})
                await asyncio.wait([first], timeout=0.5)
        await stream.aclose()
    assert first.result().app == name


def test_the_server_is_found_by_its_data_folder_or_by_variables(server, unconfigured):
    with pytest.raises(Unavailable, match="hookrunner serve"):
        Client()
    unconfigured.setenv("HOOKRUNNER_DATA", str(server.data))
    with Client() as client:
        assert client.me().role == "operator"
    unconfigured.setenv("HOOKRUNNER_URL", server.url + "/")
    unconfigured.setenv("HOOKRUNNER_TOKEN", server.client.create_token("viewer").token + "\n")
    with Client() as client:
        assert client.me().role == "viewer"


def test_the_local_token_is_never_sent_to_another_server(server, stand_in, unconfigured):
    unconfigured.setenv("HOOKRUNNER_DATA", str(server.data))
    with Client(stand_in.url) as client, pytest.raises(Unavailable):
        client.me()
    assert "authorization" not in stand_in.requests[0].headers


@pytest.mark.parametrize(
    "answer", [(200, b"<html>"), (200, {"ok": True}), (502, b"Bad gateway"), (404, [])], ids=str
)
def test_an_answer_that_is_not_ours_says_to_check_the_url(stand_in, answer):
    stand_in.answer = lambda request: answer
    with Client(stand_in.url, "t") as client, pytest.raises(Unavailable, match="Check the URL"):
        client.apps()


def test_a_server_that_is_not_listening_is_unavailable():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with Client(url, "t") as client, pytest.raises(Unavailable, match="cannot be reached"):
            client.apps()


@pytest.mark.parametrize("content", ["", "[]", "{}", json.dumps({"api_url": None})])
def test_a_connection_file_that_names_no_server_is_unavailable(unconfigured, tmp_path, content):
    (tmp_path / "connection.json").write_text(content)
    unconfigured.setenv("HOOKRUNNER_DATA", str(tmp_path))
    with pytest.raises(Unavailable, match="No server was found"):
        Client()


def test_a_url_with_no_scheme_is_bad_input():
    with pytest.raises(InvalidInput, match="http://"):
        Client("localhost:8080", "t")
