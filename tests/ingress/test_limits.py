import asyncio
import gzip
import os
import socket
from contextlib import AsyncExitStack, ExitStack
from urllib.parse import urlencode, urlsplit

import pytest

from runner.errors import TooLarge, TooSlow, Unavailable
from runner.ingress import bodies
from runner.model.events import MAX_BODY
from tests.harness import Server
from tests.ingress.senders import FORM, SECRET, github_headers

GZIP = {"content-encoding": "gzip"}


def assert_refused(response, status, words):
    assert response.status_code == status
    assert response.headers["content-type"] == "application/problem+json"
    assert words in response.json()["detail"]


def begin_post(url, length, headers=()):
    """A connection that has sent a request's head, and none of its body."""
    url = urlsplit(url)
    connection = socket.create_connection((url.hostname, url.port), timeout=60)
    given = {"host": url.netloc, "content-length": length} | dict(headers)
    lines = "".join(f"{name}: {value}\r\n" for name, value in given.items())
    connection.sendall(f"POST {url.path} HTTP/1.1\r\n{lines}\r\n".encode())
    return connection


def test_a_length_over_the_limit_is_413_before_the_body_is_sent(url):
    with begin_post(url, MAX_BODY + 1) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_body_over_the_limit_is_413_however_it_is_sent(post):
    body = b" " * (MAX_BODY + 1)
    assert_refused(post(body), 413, "25MiB")
    assert_refused(post(body, wire=iter([body])), 413, "25MiB")
    assert_refused(post(body, wire=gzip.compress(body, 1), headers=GZIP), 413, "25MiB")


@pytest.mark.parametrize(
    ("wire", "encoding"),
    [(b"{}", "gzip"), (gzip.compress(b"{}", mtime=0)[:-3], "gzip"), (b"{}", "br")],
    ids=["not gzip", "cut short", "not offered"],
)
def test_a_body_that_does_not_inflate_is_400(post, wire, encoding):
    response = post(b"{}", wire=wire, headers={"content-encoding": encoding})
    assert_refused(response, 400, "Content-Encoding")


def test_nesting_runs_up_to_the_limit(post, ran):
    assert ran(post(b'{"a":' * 199 + b"[]" + b"}" * 199 + b" " * 100_000))["kind"] == "dict"


@pytest.mark.parametrize("depth", [201, 200_000])
def test_nesting_past_the_limit_is_400(post, server, tenant, depth):
    body = b"[" * depth + b"]" * depth
    by_token = server.http.post(f"/v1/tenants/{tenant}/events/deep", content=body)
    for response in (post(body), post(urlencode({"payload": body}).encode(), FORM), by_token):
        assert_refused(response, 400, "200 levels")


def test_a_label_past_the_limit_is_400(post):
    assert_refused(post(b"{}", kind="x" * 513), 400, "type is over the limit of 512")
    assert_refused(post(b"{}", id="x" * 513), 400, "ID is over the limit of 512")


def test_headers_past_the_limit_are_413(post):
    assert_refused(post(b"{}", headers={"x-long": "x" * 50_000}), 413, "48KiB")


def test_only_genuine_deliveries_count_towards_the_rate_limit(server, tenant, post):
    server.client.put_source(tenant, "github", "github", [SECRET], rate_limit=0.001)
    assert post(b"{}", secret="wrong").status_code == 401
    assert post(b"{}").status_code == 202
    response = post(b"{}")
    assert_refused(response, 429, "0.001 deliveries a second")
    assert response.headers["retry-after"] == "1000"
    assert [each.status for each in server.client.refusals(tenant).items] == [429, 401]


def test_slow_senders_hold_nobody_up(url, post, ran):
    with ExitStack() as stack:
        slow = [stack.enter_context(begin_post(url, 2, github_headers(b"{}"))) for _ in range(100)]
        for connection in slow:
            connection.sendall(b"{")
        assert post(b"[1]").status_code == 202
        slow[0].sendall(b"}")
        assert slow[0].recv(100).startswith((b"HTTP/1.1 202", b"HTTP/1.1 408"))
    assert ran(post(b"[2]"))["event"] == [2]


def test_a_sender_that_hangs_up_leaves_no_event(server, tenant, url, post):
    with begin_post(url, 10, github_headers(b"{}")) as connection:
        connection.sendall(b"{}")
    accepted = post(b"[]").json()
    assert [x.event_id for x in server.client.events(tenant=tenant).items] == [accepted["event_id"]]


def test_a_full_store_is_503_and_a_full_quota_429_and_both_say_when_to_retry(tmp_path, web):
    with Server(tmp_path, store_size="4MiB", tenant_quota="3MB") as small:
        url = small.client.put_source("acme", "in", "github", [SECRET]).url

        def post(body):
            headers = github_headers(body) | {"content-type": "application/octet-stream"}
            return web.post(url, content=body, headers=headers)

        full, over_quota = post(os.urandom(2_000_000)), post(os.urandom(4_000_000))
        assert_refused(full, 503, "store_size")
        assert_refused(over_quota, 429, "tenant_quota")
        assert int(full.headers["retry-after"]) > 0 < int(over_quota.headers["retry-after"])
        assert small.client.events().items == []
        assert post(b"small").status_code == 202


async def chunks(*parts, then=None):
    for part in parts:
        yield part
    if then is not None:
        await then.wait()


async def test_a_body_that_stalls_is_given_up_on(monkeypatch):
    monkeypatch.setattr(bodies, "_STALL_SECONDS", 0.01)
    with pytest.raises(TooSlow, match="stalled"):
        await bodies.BodyReader().read(chunks(b"{", then=asyncio.Event()), {}, 100).__aenter__()


async def test_large_bodies_share_bounded_room_and_small_ones_always_fit(monkeypatch):
    monkeypatch.setattr(bodies, "_MAX_HELD", 1_500_000)
    reader, large = bodies.BodyReader(), b" " * 1_000_000

    async def size_of(body):
        async with reader.read(chunks(body), {}, MAX_BODY) as (read, _):
            return len(read)

    async with reader.read(chunks(large, large[:500_000]), {}, MAX_BODY):
        with pytest.raises(Unavailable):
            await size_of(large)
        assert await size_of(b"{}") == 2
    assert await size_of(large) == len(large)


async def test_a_burst_of_small_compressed_bodies_all_fit():
    reader, wire = bodies.BodyReader(), gzip.compress(b"{}")
    async with AsyncExitStack() as stack:
        reads = (reader.read(chunks(wire), GZIP, MAX_BODY) for _ in range(100))
        read = await asyncio.gather(*map(stack.enter_async_context, reads))
    assert read == [(b"{}", wire)] * 100


async def test_inflating_stops_at_the_limit():
    endless = gzip.compress(bytes(1 << 20)) * 99 + b"never reached"
    with pytest.raises(TooLarge):
        await bodies.BodyReader().read(chunks(endless), GZIP, 1 << 20).__aenter__()
