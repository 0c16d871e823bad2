"""A call of httpx gives the same whether it goes as a message or through a socket."""

import gzip
import time

import pytest

from tests.apps import LOOPBACK, messages, raw_entry
from tests.runtime.network.servers import answering

BOTH_WAYS = """
import hashlib, httpx
from runner.guest import links
def outcome(stream, url):
    try:
        with httpx.Client(timeout=httpx.Timeout(30, read=1)) as client:
            request = client.build_request("POST", url + "/a b?c=d", json={"é": 1})
            reply = client.send(request, stream=stream)
            reply.read()
            head = [reply.status_code, reply.reason_phrase, reply.http_version]
            head += [str(reply.headers.raw), dict(client.cookies)]
            return [*head, hashlib.md5(reply.content).hexdigest()]
    except httpx.HTTPError as error:
        return type(error).__name__ + " timed out" * ("timed out" in str(error))
def handler(payload):
    as_a_message = outcome(False, payload.event)
    sockets = len(links._links)
    return as_a_message, sockets, outcome(True, payload.event), len(links._links)
"""
OK = b"HTTP/1.1 200 OK\r\n"
PACKED = gzip.compress(b"packed")
REPLIES = {
    "a length": [OK + b"Content-Length: 2\r\nX-A: 1\r\nx-a:  2 \r\n\r\nok"],
    "cookies": [OK + b"Content-Length: 0\r\nSet-Cookie: a=1\r\nset-cookie: b=2\r\n\r\n"],
    "a head in two parts": [OK + b"Content-Len", b"gth: 2\r\n\r\no", b"k"],
    "chunks": [OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\no\r\n", b"1\r\nk\r\n0\r\n\r\n"],
    "a body up to the close": [b"HTTP/1.0 201\r\n\r\nok"],
    "no content": [b"HTTP/1.1 204 No Content\r\n\r\n"],
    "an early hint": [b"HTTP/1.1 103 Early\r\n\r\n" + OK + b"Content-Length: 2\r\n\r\nok"],
    "a folded header": [OK + b"X-A: 1\r\n 2\r\nContent-Length: 2\r\n\r\nok"],
    "more than it says": [OK + b"Content-Length: 2\r\n\r\nokay"],
    "gzip": [
        OK + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%s" % (len(PACKED), PACKED)
    ],
    "many parts": [OK + b"Content-Length: 3000000\r\n\r\n", *(b"%d" % n * 10**6 for n in range(3))],
}
FAULTS = {
    "nothing": ([], "RemoteProtocolError"),
    "less than it says": ([OK + b"Content-Length: 9\r\n\r\nok"], "RemoteProtocolError"),
    "a long body cut short": (
        [OK + b"Content-Length: 9000000\r\n\r\n" + bytes(10**6)],
        "RemoteProtocolError",
    ),
    "two lengths": ([OK + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\nok", 0.2], "ReadError"),
    "silence in the body": ([OK + b"Content-Length: 2\r\n\r\no", 5], "ReadTimeout timed out"),
}


def sending(parts):
    """Each part is bytes, or the seconds of a pause."""

    def act(peer):
        peer.request()
        for part in parts:
            if isinstance(part, bytes):
                peer.socket.sendall(part)
            time.sleep(0.01 if isinstance(part, bytes) else part)

    return act


def both_ways(apps, server):
    as_a_message, sockets, by_socket, sockets_then = apps.result(BOTH_WAYS, LOOPBACK, server.url)
    assert (sockets, sockets_then) == (0, 1)
    assert as_a_message == by_socket
    first, second = server.requests
    assert (first.target, first.headers.raw_items()) == (second.target, second.headers.raw_items())
    return as_a_message


@pytest.mark.parametrize("reply", REPLIES)
def test_the_reply_is_the_same_with(unguarded, serve, reply):
    assert both_ways(unguarded, serve(sending(REPLIES[reply])))[0] in (200, 201, 204)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_error_is_the_same_with(unguarded, serve, fault):
    parts, error = FAULTS[fault]
    assert both_ways(unguarded, serve(sending(parts))) == error


def test_a_timeout_is_for_silence_and_not_for_the_whole_reply(unguarded, serve):
    server = serve(sending([OK + b"Content-Length: 5\r\n\r\n", *[0.3, b"."] * 5]))
    code = "import httpx\ndef handler(payload): return httpx.get(payload.event, timeout=1.2).text"
    assert unguarded.result(code, LOOPBACK, server.url) == "....."


def test_a_long_reply_that_a_hook_refuses_ends_there_and_then(unguarded, serve):
    server = serve(answering(bytes(3 << 20), status="500 No"))
    code = """
    import httpx
    def handler(payload):
        client = httpx.Client(event_hooks={"response": [httpx.Response.raise_for_status]})
        for _ in range(2):
            try:
                client.get(payload.event)
            except httpx.HTTPStatusError:
                print("refused")
    """
    run = unguarded.run(code, LOOPBACK, server.url)
    assert messages(run) == [f"GET {server.url}/ → 500", "refused"] * 2


def test_a_call_to_a_raw_entry_still_has_a_connection_of_its_own(unguarded, serve):
    server = serve(answering())
    code = "import httpx\ndef handler(payload): return httpx.get(payload.event).text"
    assert unguarded.result(code, raw_entry(server.port), server.url) == "ok"


FORGED = """
from runner.guest import calls
def handler(payload):
    usual = {"method": "GET", "scheme": "http", "host": "127.0.0.1", "target": "/"}
    usual |= {"connect_timeout": None, "read_timeout": None}
    for change in payload.event:
        change["headers"] = [["Host", "other"], *change.get("headers", [])]
    return [calls.http_request(usual | change, b"") is None for change in payload.event]
"""


def test_a_message_that_could_split_or_misdirect_a_request_is_not_sent(unguarded, serve):
    server = serve(answering())
    changes = [
        {"target": "/ HTTP/1.1\r\nHost: other\r\n\r\nGET /"},
        {"target": "@other/"},
        {"method": "CONNECT"},
        {"host": "127.0.0.1/"},
        {"headers": [["A", "b\r\nC: d"]]},
        {"headers": [["A", "b\n"]]},
        {"headers": [["A: b\r\nC", "d"]]},
        {"headers": [["Transfer-Encoding", "chunked"]]},
        {"headers": [["Content-Length", "9"]]},
    ]
    event = [{"port": server.port, **change} for change in changes]

    assert unguarded.result(FORGED, LOOPBACK, event) == [True] * 8 + [False]

    [request] = server.requests
    assert dict(request.headers) == {
        b"host": b"127.0.0.1:%d" % server.port,
        b"content-length": b"0",
    }
