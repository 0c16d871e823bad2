"""Servers and handlers that bend HTTP's rules, and calls that end at an awkward moment."""

import asyncio

import pytest

from runner.runtime.network.guest_end import Connect, GuestEnd
from tests.apps import LOOPBACK
from tests.runtime.network.clients import CLIENTS, FETCH
from tests.runtime.network.servers import answering

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n"


@pytest.mark.parametrize(
    "reply",
    [
        OK + b"Transfer-Encoding: identity\r\n\r\nhi",
        OK + CHUNKED * 2 + b"\r\n2\r\nhi\r\n0\r\n\r\n",
        OK + b"X-A : b\r\nContent-Length: 2\r\n\r\nhi",
        b"\r\n" + OK + b"Content-Length: 2\r\n\r\nhi",
        b"HTTP/1.1 200 OK\nContent-Length: 2\n\nhi",
    ],
)
def test_an_untidy_reply_is_read(apps, serve, reply):
    server = serve(lambda peer: peer.request() and peer.socket.sendall(reply))
    assert apps.result(CLIENTS["httpx"] + FETCH, LOOPBACK, {"url": server.url}) == "hi"


def test_a_header_keeps_a_last_byte_that_is_a_space_in_latin_1(apps, serve):
    code = "import httpx\ndef handler(payload): return httpx.get(payload.event).headers['x-a']"
    assert apps.result(code, LOOPBACK, serve(answering(b"", "X-A: voilà")).url) == "voilà"


@pytest.mark.parametrize(
    "call",
    [
        "httpx.post(url, content=b'abc', headers={'X-A': 'a ', 'content-length': '9'}).text",
        "urlopen(Request(url, b'abc', {'Content-Length': '9'}), timeout=9).read()",
    ],
)
def test_headers_that_are_passed_on_carelessly_are_mended(apps, serve, call):
    server = serve(answering())
    code = "import httpx\nfrom urllib.request import Request, urlopen\n"
    code += f"def handler(payload): url = payload.event; return {call}"

    assert apps.result(code, LOOPBACK, server.url) == "ok"
    assert dict(server.requests[0].headers)[b"content-length"] == b"3"


def test_head_may_be_in_lower_case(apps, serve):
    code = """
    from http.client import HTTPConnection
    def handler(payload):
        connection = HTTPConnection("127.0.0.1", payload.event)
        connection.request("head", "/")
        return connection.getresponse().status
    """
    assert apps.result(code, LOOPBACK, serve(answering(b"", length=5)).port) == 200


def test_a_reply_that_refuses_an_upload_is_not_lost(apps, serve):
    def refuse(peer):
        peer.socket.recv(1000)
        peer.reply(status="413 Too Large")

    code = """
    import requests
    def handler(payload):
        return [requests.post(payload.event, bytes(8 << 20)).status_code for _ in range(20)]
    """
    assert apps.result(code, LOOPBACK, serve(refuse).url) == [413] * 20


def test_a_websocket_is_told_which_line_it_needs(apps, serve):
    server = serve(answering())
    code = "import httpx\n"
    code += "def handler(payload): httpx.get(payload.event, headers={'Upgrade': 'websocket'})"

    assert f"tcp = [{server.port}]" in apps.run(code, LOOPBACK, server.url).error.message


def test_a_client_that_checks_an_address_itself_is_given_it(apps, serve, trusted):
    code = """
    import socket, ssl
    def handler(payload):
        context = ssl.create_default_context()
        context.check_hostname = False
        secure = context.wrap_socket(socket.create_connection(("127.0.0.1", payload.event)))
        return secure.getpeercert()["subjectAltName"]
    """
    manifest = 'stdlib = "extended"\n' + LOOPBACK
    port = serve(answering(certificate=trusted)).port

    assert apps.result(code, manifest, port) == [["IP Address", "127.0.0.1"]]


def test_a_timeout_just_as_the_host_connects_does_not_wait_for_it_to_give_up():
    async def race():
        guest = GuestEnd(Connect(host="a", port=1, timeout=None, is_http=True))
        dialled = asyncio.Event()

        async def connect():
            async with guest.connecting():
                await dialled.wait()

        connecting = asyncio.create_task(connect())
        await asyncio.sleep(0)
        dialled.set()
        has_given_up = await guest.time_out()
        await connecting
        guest.close()
        guest.theirs.close()
        return has_given_up

    assert asyncio.run(race()) is False
