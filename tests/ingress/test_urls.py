"""A delivery's URL, the fields that are read from its body, and the receipt that it gets."""

import json
import socket
from urllib.parse import urlsplit

import pytest
from twilio.request_validator import RequestValidator

from tests.harness import Server, eventually, hookrunner
from tests.ingress.senders import FORM, SECRET
from tests.telemetry.collector import Collector, exporting_to
from tests.web.console.browsing import signed_in

BEARER = {"authorization": f"Bearer {SECRET}"}
JPEG = b"\xff\xd8\xff\xe0\r\n--\x00\r\n\r\n\xff\xd9\r\n"


@pytest.fixture
def send(web):
    def send(url, body, content_type="application/json"):
        return web.post(url, content=body, headers=BEARER | {"content-type": content_type})

    return send


def test_the_query_reaches_the_handler_its_fixture_and_its_replay(server, add, send, ran, tmp_path):
    query = "?branch=north-7&tag=a&tag=b+c&author=Zo%C3%AB&old=Ren%E9e&flag"
    taken = send(add("bearer") + query + f"&api_key=k&KEY=k&sig=s&pin={SECRET}", b"{}")
    kept = {"branch": "north-7", "tag": ["a", "b c"], "author": "Zoë", "old": "Ren%E9e", "flag": ""}
    meta = ran(taken)["meta"]
    assert meta["query"] == kept
    assert server.client.fixture(meta["run_id"]).meta["query"] == kept
    server.client.replay(meta["run_id"])
    runs = server.wait(meta["correlation_id"], count=2).runs
    assert [run.result["meta"]["query"] for run in runs] == [kept, kept]


def test_an_event_that_is_sent_by_token_has_its_query_too(server, tenant, ran):
    taken = server.http.post(f"/v1/tenants/{tenant}/events/a?branch=7&token=t", json={})
    assert ran(taken)["meta"]["query"] == {"branch": "7"}


def test_a_secret_in_a_url_is_in_no_log_span_or_stored_byte(tmp_path, web):
    secret = "a-secret-in-a-url"
    with Collector() as collector:
        with Server(tmp_path, env=exporting_to(collector.url), log_level="debug") as server:
            server.setup("acme", "def handler(payload):\n    return dict(payload.meta)")
            url = server.client.put_source("acme", "in", "token", [secret]).url
            from_a_proxy = {
                "x-original-uri": f"/hooks/acme/in?a=1&token={secret}",
                "x-forwarded-query": f"token={secret}&a=1",
                "referer": f"/in?%74oken={secret}",
            }
            taken = web.post(f"{url}?a=1&token={secret}", json={}, headers=from_a_proxy)
            assert server.wait(taken.json()["correlation_id"]).runs[0].result["query"] == {"a": "1"}
            refusals = [web.post(f"{url}/{secret}"), web.put(f"{url}?token={secret}")]
            assert [each.status_code for each in refusals] == [404, 405]
        exported = str([collector.received(signal) for signal in ("traces", "logs")])
        assert "/hooks/acme/in" in exported
        assert secret not in exported + server.log + refusals[0].text
    files = [file for file in server.data.rglob("*") if file.is_file()]
    assert any(b"x-original-uri" in file.read_bytes() for file in files)
    assert not any(secret.encode() in file.read_bytes() for file in files)


def test_a_slash_at_the_end_changes_nothing_and_is_signed_as_it_was_sent(add, web, send, ran):
    assert ran(send(add("bearer") + "/?a=1", b"[1]"))["event"] == [1]
    url = add("twilio") + "/"
    headers = {"x-twilio-signature": RequestValidator(SECRET).compute_signature(url, {"a": "1"})}
    assert ran(web.post(url, data={"a": "1"}, headers=headers))["event"] == {"a": "1"}


def test_every_refused_request_to_a_real_source_is_listed(server, tenant, add, web):
    url = add("bearer")
    refused = [
        web.post(url + "/"),
        web.post(url + "/orders", headers=BEARER),
        web.put(url, headers=BEARER),
        web.delete(url + "/"),
        web.request("PROPFIND", url),
        web.get(url),
        web.post(url + "?" + "a=1&" * 1001, headers=BEARER),
        web.post(url + "?a=" + "x" * 50_000, headers=BEARER),
    ]
    assert [each.status_code for each in refused] == [401, 404, 405, 405, 405, 400, 400, 413]
    listed = server.client.refusals(tenant).items[::-1]
    assert [each.reason for each in listed] == [each.json()["detail"] for each in refused]
    place = urlsplit(url)
    with socket.create_connection((place.hostname, place.port)) as sender:
        sender.sendall(f"POST {place.path} HTTP/1.1\r\nContent-Length: 9\r\n\r\n{{".encode())
    eventually(lambda: "closed before" in server.client.refusals(tenant).items[0].reason)


def test_a_multipart_body_gives_fields_and_files_and_the_event_stays_bytes(add, web, ran):
    url = add("bearer", type_from="kind")
    files = {"photo": ("Zoë's.jpg", JPEG, "image/jpeg")}
    taken = web.post(url, data={"kind": "inbound", "to": "Zoë"}, files=files, headers=BEARER)
    result = ran(taken)
    assert (result["meta"]["type"], result["kind"]) == ("inbound", "bytes")
    assert result["form"] == {"kind": "inbound", "to": "Zoë"}
    assert result["files"] == [["photo", "Zoë's.jpg", "image/jpeg", JPEG.hex()]]


def test_a_field_that_cannot_be_decoded_fails_the_run_but_hides_no_other(server, add, web):
    url = add("bearer", id_from="id")
    sent = {"data": {"id": "z", "to": b"Ren\xe9e"}, "files": {"f": JPEG}, "headers": BEARER}
    first, again = (web.post(url, **sent).json() for _ in range(2))
    assert (first["event_id"], again["duplicate"]) == ("z", True)
    error = server.wait(first["correlation_id"]).runs[0].error
    assert error.kind == "event" and "'to' is not valid utf-8" in error.message


def test_a_local_run_takes_lines_of_json_and_a_query_and_names_a_bad_line(tmp_path):
    (tmp_path / "app.py").write_text("def handler(p): return [p.event, p.meta.query]")
    command = ("run", tmp_path / "app.py", "--type", "t", "--event", "-", "--query", "a=1&token=t")
    assert json.loads(hookrunner(*command, input="1\n2\n").stdout) == [[1, 2], {"a": "1"}]
    assert "line 3" in hookrunner(*command, input="1\n2\n[\n").stderr


def test_match_and_order_by_see_a_multipart_bodys_fields(server, name, web, send):
    code = """
        from runner.sdk import Retry

        def handler(payload):
            if payload.form["wait"]:
                raise Retry(after=3600)
    """
    server.setup(name, code, '[[on]]\nmatch = { kind = "inbound" }\norder_by = "to"')
    url = server.client.put_source(name, "in", "bearer", [SECRET]).url

    def mail(kind, to, wait=""):
        fields = {"kind": kind, "to": to, "wait": wait}
        return web.post(url, data=fields, files={"f": JPEG}, headers=BEARER).json()[
            "correlation_id"
        ]

    server.wait(mail("inbound", "Zoë", wait="yes"), ["retrying"])
    behind, unmatched = mail("inbound", "Zoë"), mail("outbound", "Al")
    assert server.wait(mail("inbound", "Al")).runs[0].success
    assert [run.status for run in server.wait(behind, ["queued"]).runs] == ["queued"]
    assert server.runs_of(unmatched) == []
    cut_short = send(url, b"--b\r\n", "multipart/form-data; boundary=b").json()
    error = server.wait(cut_short["correlation_id"]).runs[0].error
    assert error.kind == "event" and "last boundary is missing" in error.message


@pytest.mark.parametrize(
    ("body", "content_type", "parse_json", "event"),
    [
        (b'{"a": 1}\n{"a": 2}\n', "application/json", False, [{"a": 1}, {"a": 2}]),
        (b'{"a": 1}\n', "application/json", False, {"a": 1}),
        (b'{"a": 1}\n{"a": 2}', "application/x-ndjson", False, None),
        (b'{"a": 1}\n{"a": 2}', "application/x-ndjson", True, [{"a": 1}, {"a": 2}]),
        (b'{"a": 1}\n', "application/x-ndjson", True, [{"a": 1}]),
        (b'{"a": 1}', "text/plain", False, '{"a": 1}'),
        (b'\xef\xbb\xbf {"a": 1}', "text/plain", True, {"a": 1}),
        (b'{"a": "\xe9"}', "text/plain; charset=latin-1", True, {"a": "é"}),
        (b'{"a": 1}', FORM, True, {"a": 1}),
        (b"a=1", FORM, True, {"a": "1"}),
        (
            b"charset=windows-1252&name=Ren%E9e",
            FORM,
            False,
            {"charset": "windows-1252", "name": "Renée"},
        ),
        (b"charset=Shift_JIS&n=%83%5C", FORM, False, {"charset": "Shift_JIS", "n": "ソ"}),
    ],
)
def test_what_the_handler_gets(add, send, ran, body, content_type, parse_json, event):
    result = ran(send(add("bearer", parse_json=parse_json), body, content_type))
    assert result["event"] == event
    assert result["meta"]["headers"]["content-type"] == content_type


def test_a_form_that_cannot_be_decoded_fails_with_the_cause(server, add, send):
    taken = send(add("bearer"), b"name=Ren%E9e", FORM).json()
    error = server.wait(taken["correlation_id"]).runs[0].error
    assert error.kind == "event" and "not valid utf-8" in error.message


@pytest.mark.parametrize(
    "content_type", ["text/plain", FORM, "application/octet-stream", "application/x-ndjson"]
)
def test_type_from_and_id_from_apply_to_any_body_that_is_json(add, send, ran, content_type):
    url = add("bearer", type_from="kind", id_from="id")
    body = b'{"kind": "note", "id": "n1"}'
    result = ran(send(url, body, content_type))
    assert (result["meta"]["type"], result["meta"]["event_id"]) == ("note", "n1")
    assert result["event"] != json.loads(body)
    assert send(url, body, content_type).json()["duplicate"]


def test_a_schemes_own_place_for_the_type_reads_only_what_it_always_has(add, send, ran):
    assert ran(send(add("bearer"), b'{"type": "a"}', "text/plain"))["meta"]["type"] == "webhook"


def test_a_path_that_finds_nothing_shows_on_the_sources_page(server, tenant, add, send):
    url = add("bearer", type_from="query:kind", id_from="meta.id")
    first, *_ = [send(url + "?kind=note", b'{"id": 1}').json() for _ in range(3)]
    [warning] = server.client.source_warnings(tenant).items
    assert "meta.id" in warning.reason and warning.correlation_id == first["correlation_id"]
    assert server.client.refusals(tenant).items == []
    assert "meta.id" in server.cli("source", "warnings", "--tenant", tenant).stdout
    with signed_in(server) as (http, _):
        assert warning.reason in http.get("/sources", params={"tenant": tenant}).text
    server.client.remove_source(tenant, "in")
    assert server.client.source_warnings(tenant).items == []


@pytest.mark.parametrize(
    ("options", "status", "text"),
    [
        ({"status": 200, "content_type": "text/xml"}, 200, "<Response/>"),
        ({"content_type": "application/xml; charset=utf-8"}, 202, "<Response/>"),
        ({"status": 200, "content_type": "text/plain"}, 200, ""),
        ({"status": 204}, 204, ""),
        ({"status": 201}, 201, None),
    ],
)
def test_a_source_chooses_its_receipt(add, send, stored, options, status, text):
    receipt = send(add("bearer", **options), b"{}")
    assert receipt.status_code == status
    assert receipt.headers["content-type"] == options.get("content_type", "application/json")
    [event] = stored()
    if text is None:
        assert receipt.json()["event_id"] == event.event_id
    else:
        assert receipt.text == text
