import gzip
import hashlib
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import nats
import pytest

from runner.store.nats.streams import EVENTS
from tests.harness import eventually, shared
from tests.ingress.senders import FORM, SECRET, github_headers

JSON = "application/json"
BODIES = {
    "escapes and spacing": (
        '{"b": "\\u001B😊",  "a":1.0}'.encode(),
        JSON,
        {"b": "\x1b😊", "a": 1.0},
    ),
    "indented with CRLF": (b'\r\n{\r\n\t"a" : "\\/"\r\n}\r\n', JSON, {"a": "/"}),
    "a byte order mark": (b'\xef\xbb\xbf{"a": 1}', JSON, {"a": 1}),
    "UTF-16": ('{"a": "é"}'.encode("utf-16"), JSON, {"a": "é"}),
    "an array": (b'[{"action": 1}, 2]', JSON, [{"action": 1}, 2]),
    "a scalar": (b"12345678901234567890123", JSON, 12345678901234567890123),
    "half a surrogate pair": (b'{"action": "\\ud83d"}', JSON, {"action": "\ud83d"}),
    "a charset": ('{"a": "é"}'.encode(), 'Application/JSON; Charset="UTF-8"', {"a": "é"}),
    "Latin-1": (b'{"a": "\xe9"}', f"{JSON};charset=iso-8859-1", {"a": "é"}),
    "an unknown charset": ('"é"'.encode(), f"{JSON}; charset=utf8mb4", "é"),
    "a vendor's type": (b'{"a": 1}', "application/vnd.api+json", {"a": 1}),
    "no type": (b'{"a": 1}', "", {"a": 1}),
    "a form": (b"From=%2B1555&Body=a+b", FORM, {"From": "+1555", "Body": "a b"}),
    "repeated and blank fields": (b"a=1&a=2&b=", FORM, {"a": ["1", "2"], "b": ""}),
    "a form in Latin-1": (b"a=%E9", f"{FORM}; charset=latin1", {"a": "é"}),
    "a form in Shift JIS": (b"a=%93%FA", f"{FORM}; charset=Shift_JIS", {"a": "日"}),
    "a payload field": (b"payload=%7B%22a%22%3A+%22%2B%22%7D", FORM, {"a": "+"}),
    "a payload field of text": (b"payload=hello", FORM, {"payload": "hello"}),
    "XML": ("<a>é</a>".encode(), "application/soap+xml", "<a>é</a>"),
    "text": (b"one\r\ntwo", "text/plain", "one\r\ntwo"),
    "empty": (b"", JSON, None),
    "an empty form": (b"", FORM, {}),
}


@pytest.mark.parametrize(("body", "content_type", "event"), BODIES.values(), ids=BODIES)
def test_a_body_reaches_the_handler_parsed_and_exact(post, ran, body, content_type, event):
    result = ran(post(body, content_type))
    assert repr(result["event"]) == repr(event)
    assert result["sha256"] == hashlib.sha256(body).hexdigest()


def test_a_binary_body_stays_bytes(post, ran):
    assert ran(post(b"\xff\x00", "application/octet-stream"))["kind"] == "bytes"


def test_a_genuine_body_that_cannot_be_read_is_kept_and_its_run_says_why(post, server):
    [run] = server.wait(post(b'{"a": ').json()["correlation_id"]).runs
    assert (run.status, run.error.kind) == ("failed", "event")


@pytest.mark.parametrize(
    ("encoding", "wire"),
    [
        ("gzip", gzip.compress(b'{"a": 1}', mtime=0)),
        ("GZIP", gzip.compress(b'{"a"', mtime=0) + gzip.compress(b": 1}", mtime=0)),
        ("deflate", zlib.compress(b'{"a": 1}')),
    ],
    ids=["gzip", "two members", "deflate"],
)
def test_a_compressed_body_may_be_signed_before_or_after(post, ran, encoding, wire):
    for signed in (b'{"a": 1}', wire):
        response = post(signed, wire=wire, headers={"content-encoding": encoding})
        assert ran(response)["event"] == {"a": 1}


def test_a_chunked_body_verifies(post, ran):
    response = post(b'{"a": 1}', wire=iter([b'{"a', b'": ', b"1}"]))
    assert response.request.headers["transfer-encoding"] == "chunked"
    assert ran(response)["event"] == {"a": 1}


@pytest.mark.parametrize("size", [2**20 - 1, 2_000_000, 25_000_000, 25 * 2**20])
def test_a_large_body_runs(post, ran, size):
    rows = b'{"rows": [' + b'{"id": 1, "text": "%s"},' % (b"x" * 200) * (size // 230) + b"0]"
    body = rows.ljust(size - 1) + b"}"
    result = ran(post(body))
    assert (result["kind"], result["sha256"]) == ("dict", hashlib.sha256(body).hexdigest())


ODD_TYPES = ["orders/create", "a b", "*", ">", "größe.注文", "a..b.", "..", "%2F?#", "/a//", "{x}"]


@pytest.mark.parametrize("kind", ODD_TYPES)
def test_any_type_in_a_header_reaches_the_handler(post, ran, kind):
    assert ran(post(b"{}", kind=kind.encode()))["meta"]["type"] == kind


def test_any_type_sent_by_token_reaches_the_handler(server, tenant):
    kinds = [*ODD_TYPES, "a\r\nb\n", " a ", "\0"]
    assert [server.run(tenant, type=kind).result["meta"]["type"] for kind in kinds] == kinds


def test_any_type_and_id_in_a_body_reach_the_handler(server, tenant, web, ran):
    url = server.client.put_source(tenant, "in", "bearer", ["s"], id_from="id").url
    for text in ("a\r\nNats-Msg-Id: b", "\0", "\ud83d", "* >"):
        body = json.dumps({"type": text, "id": text})
        meta = ran(web.post(url, content=body, headers={"authorization": "Bearer s"}))["meta"]
        assert (meta["type"], meta["event_id"]) == (text, text)


def test_a_senders_headers_are_data_and_lose_their_credentials(post, ran):
    sent = {"x-shop": "größe".encode(), "cookie": "a=b", "nats-msg-id": "1", "status": "503"}
    first, second = (post(b"{}", headers=sent) for _ in range(2))
    headers = ran(first)["meta"]["headers"]
    assert (headers["x-shop"], headers["status"]) == ("größe", "503")
    assert "cookie" not in headers
    assert not second.json()["duplicate"]


def test_the_senders_correlation_id_is_kept(post, ran, name):
    assert ran(post(b"{}", headers={"x-correlation-id": name}))["meta"]["correlation_id"] == name


@pytest.mark.parametrize("size", [2, 2_000_000])
def test_one_delivery_sent_three_times_at_once_runs_once(post, server, tenant, size):
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda _: post(b"{}".ljust(size), id="1").json(), range(3)))
    assert sorted(each["duplicate"] for each in answers) == [False, True, True]
    [correlation_id] = {each["correlation_id"] for each in answers}
    assert [run.status for run in server.wait(correlation_id).runs] == ["completed"]
    assert len(server.client.events(tenant=tenant).items) == 1


async def test_an_id_is_remembered_for_four_days(server):
    async with await nats.connect(server.nats_url, connect_timeout=30) as connection:
        stream = await connection.jetstream(timeout=30).stream_info(EVENTS)
    assert stream.config.duplicate_window == 4 * 86400


def test_one_id_runs_in_each_tenant_and_each_source(server, tenant, echo_app, web, ran):
    server.client.install(f"{tenant}-2", echo_app)
    for place in ((tenant, "a"), (tenant, "b"), (f"{tenant}-2", "a")):
        url = server.client.put_source(*place, "github", [SECRET]).url
        meta = ran(web.post(url, content=b"{}", headers=github_headers(b"{}", id="1001")))["meta"]
        assert (meta["tenant"], meta["source"]) == place


def test_real_github_payloads_give_the_same_results_as_json_and_as_forms(server, tenant, post):
    files, expected = sorted(shared("data/github").glob("*/*.json")), {}
    assert len(files) == 271
    for file in files:
        body, kind = file.read_bytes(), file.parent.name
        event = json.loads(body)
        for sent in ((body, JSON), (urlencode({"payload": body}).encode(), FORM)):
            id = str(len(expected))
            assert post(*sent, kind=kind, id=id).status_code == 202
            expected[id] = (f"{kind}.{event['action']}" if "action" in event else kind, event)

    def completed():
        runs = server.client.runs(tenant=tenant, status="completed", limit=1000).items
        return runs if len(runs) >= 542 else None

    server.wait(server.client.events(tenant=tenant, limit=1).items[0].correlation_id, seconds=240)
    runs = eventually(completed, 120)
    assert len(runs) == 542
    assert {run.event_id: (run.event_type, run.result["event"]) for run in runs} == expected
