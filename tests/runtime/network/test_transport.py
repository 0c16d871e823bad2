"""A server gets what the handler's library sent, once, and the library gets what came."""

import gzip
import time

import brotli
import pytest

from tests.apps import LOOPBACK, messages
from tests.runtime.network.clients import CLIENTS, FETCH
from tests.runtime.network.servers import answering, closed_port, tunnelling

MIB = 1 << 20


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
def test_a_request_whose_connection_drops_is_not_sent_again(apps, serve, method):
    def answer_once(peer):
        while (request := peer.request()) and request.target == b"/first":
            peer.reply()

    server = serve(answer_once)
    code = f"""
    import httpx
    def handler(payload):
        httpx.get(payload.event + "/first")
        httpx.request("{method}", payload.event + "/second")
    """
    error = apps.run(code, LOOPBACK, server.url).error

    assert error.message.startswith("RemoteProtocolError")
    assert [request.target for request in server.requests] == [b"/first", b"/second"]


@pytest.mark.parametrize("closes_after", [0, 0.003, 0.05])
def test_a_post_never_meets_a_connection_that_the_server_is_closing(apps, serve, closes_after):
    def close_without_saying(peer):
        peer.request()
        peer.reply()
        time.sleep(closes_after)

    server = serve(close_without_saying)
    code = """
    import httpx
    def handler(payload):
        with httpx.Client() as client:
            return [client.post(payload.event).text for _ in range(60)]
    """
    assert apps.result(code, LOOPBACK, server.url) == ["ok"] * 60


def test_posts_share_a_connection_once_the_server_is_seen_to_keep_them(apps, serve):
    server = serve(answering())
    code = """
    import httpx, time
    def handler(payload):
        httpx.post(payload.event)
        time.sleep(3)
        for _ in range(20):
            httpx.post(payload.event)
    """
    apps.result(code, LOOPBACK, server.url)

    assert server.connections <= 3


@pytest.mark.parametrize("encoding", ["gzip", "x-gzip", "br"])
def test_a_compressed_reply_arrives_as_it_came(apps, serve, encoding):
    body = brotli.compress(b"a") if encoding == "br" else gzip.compress(b"a")
    server = serve(answering(body, f"Content-Encoding: {encoding}"))
    code = f"""
    from urllib.request import Request, urlopen
    def handler(payload):
        reply = urlopen(Request(payload.event, headers={{"Accept-Encoding": "{encoding}"}}))
        return reply.headers["Content-Encoding"], reply.read().hex()
    """
    assert apps.result(code, LOOPBACK, server.url) == [encoding, body.hex()]
    assert dict(server.requests[0].headers)[b"accept-encoding"] == encoding.encode()


def test_headers_pass_as_written_with_their_repeats_and_nothing_is_added(apps, serve):
    server = serve(answering(b"", "Set-Cookie: a=1", "Set-Cookie: b=2", length=5000))
    code = """
    from http.client import HTTPConnection
    def handler(payload):
        connection = HTTPConnection("127.0.0.1", payload.event)
        connection.putrequest("HEAD", "/?", skip_accept_encoding=True)
        for name, value in [("X-Tag", "a"), ("Range", "bytes=0-9"), ("x-tag", "b")]:
            connection.putheader(name, value)
        connection.endheaders()
        return connection.getresponse().getheaders()
    """
    result = apps.result(code, LOOPBACK, server.port)

    assert result == [["Content-Length", "5000"], ["Set-Cookie", "a=1"], ["Set-Cookie", "b=2"]]
    [seen] = server.requests
    sent = [pair for pair in seen.headers.raw_items() if pair[0] not in (b"Host", b"traceparent")]
    assert sent == [(b"X-Tag", b"a"), (b"Range", b"bytes=0-9"), (b"x-tag", b"b")]
    assert seen.target == b"/?"


def test_a_reply_that_ends_with_its_connection_is_whole(apps, serve):
    def old_server(peer):
        peer.request()
        peer.socket.sendall(b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.0 200 OK\r\n\r\nall of it")

    event = {"url": serve(old_server).url}
    assert apps.result(CLIENTS["httpx"] + FETCH, LOOPBACK, event) == "all of it"


def test_each_part_of_a_reply_arrives_before_the_next_is_sent(apps, serve):
    go_on = serve(answering())

    def trickle(peer):
        peer.request()
        peer.reply(b"one", length=6)
        while not go_on.requests:
            time.sleep(0.01)
        peer.socket.sendall(b"two")

    code = """
    import httpx
    def handler(payload):
        with httpx.stream("GET", payload.event[0], timeout=30) as reply:
            return [(httpx.get(payload.event[1]), part)[1] for part in reply.iter_text()]
    """
    assert apps.result(code, LOOPBACK, [serve(trickle).url, go_on.url]) == ["one", "two"]


def test_a_hundred_mebibytes_go_each_way_through_a_run_with_less_memory(apps, serve, trusted):
    def count_and_send(peer):
        peer.start_tls(trusted)
        peer.request()
        peer.reply(b"", f"X-Size: {peer.body_size}", length=100 * MIB)
        for _ in range(100):
            peer.socket.sendall(bytes(MIB))

    code = """
    import requests
    def handler(payload):
        parts = (bytes(1 << 20) for _ in range(100))
        reply = requests.put(payload.event, data=parts, stream=True)
        return int(reply.headers["X-Size"]), sum(map(len, reply.iter_content(1 << 16)))
    """
    manifest = LOOPBACK + '[limits]\nmemory = "32MiB"\ntimeout = "2m"'
    assert apps.result(code, manifest, serve(count_and_send).tls_url) == [100 * MIB] * 2


def test_a_body_that_is_declared_over_the_limit_is_not_sent(apps, serve):
    server = serve(answering())
    code = """
    import httpx
    def handler(payload):
        headers = {"Content-Length": str(2 << 30)}
        httpx.put(payload.event, content=iter([bytes(1 << 20)] * 2048), headers=headers)
    """
    error = apps.run(code, LOOPBACK, server.url).error

    assert (error.kind, "1GiB" in error.message, server.connections) == ("policy", True, 0)


def test_the_operators_proxy_is_given_the_address_that_was_checked(apps, serve, trusted):
    proxy = serve(tunnelling)
    server = serve(answering(certificate=trusted))
    event = {"url": f"https://localhost:{server.port}"}
    through = proxy.url.replace("//", "//me:word@")

    result = apps.result(CLIENTS["httpx"] + FETCH, '[[network]]\nhost = "*"', event, proxy=through)

    [asked] = proxy.requests
    assert (result, asked.target) == ("ok", f"127.0.0.1:{server.port}".encode())
    assert dict(asked.headers)[b"proxy-authorization"] == b"Basic bWU6d29yZA=="


def test_a_private_address_is_refused_through_the_operators_proxy_too(apps, serve):
    proxy = serve(tunnelling)
    event = {"url": serve(answering()).url}

    run = apps.run(CLIENTS["httpx"] + FETCH, LOOPBACK, event, proxy=proxy.url, private=[])

    assert (run.error.kind, proxy.connections) == ("security", 0)


def test_a_proxy_that_is_down_is_named_but_not_shown_or_gone_round(apps, serve):
    server = serve(answering())

    with closed_port() as port:
        proxy = f"http://me:word@127.0.0.1:{port}"
        run = apps.run(CLIENTS["httpx"] + FETCH, LOOPBACK, {"url": server.url}, proxy=proxy)

    assert run.error.message.endswith("the operator's egress_proxy cannot be reached")
    assert (str(port) in run.error.traceback + messages(run)[0], server.connections) == (False, 0)
