"""The HTTP libraries send their requests to the host, and raise their own exceptions."""

import asyncio
import gzip

import pytest

from runner.sandbox.job import Interruption, Refusal

URL = "https://api.example.com:8443/a?b=1"
# Each defines send(url, data), which gives the status, the X-Name header and the body.
CLIENTS = {
    "requests": """
import requests
def send(url, data=None):
    method = "POST" if data else "GET"
    r = requests.request(method, url, data=data, headers={"X-Key": "k"}, timeout=3)
    return r.status_code, r.headers.get("x-name"), r.text
""",
    "httpx": """
import httpx
def send(url, data=None):
    with httpx.Client(headers={"X-Key": "k"}, timeout=3, follow_redirects=True) as client:
        r = client.request("POST" if data else "GET", url, content=data)
    return r.status_code, r.headers.get("x-name"), r.text
""",
    "httpx async": """
import asyncio, httpx
async def fetch(url, data):
    async with httpx.AsyncClient(headers={"X-Key": "k"}, timeout=3, follow_redirects=True) as c:
        r = await c.request("POST" if data else "GET", url, content=data and b"".join(data))
    return r.status_code, r.headers.get("x-name"), r.text
def send(url, data=None): return asyncio.run(fetch(url, data))
""",
    "urllib": """
from urllib.request import Request, urlopen
def send(url, data=None):
    with urlopen(Request(url, data, {"X-Key": "k"}), timeout=3) as r:
        return r.status, r.headers["x-name"], r.read().decode()
""",
}
each_client = pytest.mark.parametrize("client", CLIENTS)


def reply(status=200, body=b"ok", headers=()):
    return {"status": status, "reason": "Fine", "headers": list(headers), "body": body}


class Host:
    def __init__(self, *replies):
        self.replies = list(replies)
        self.requests = []

    async def answer(self, call, arguments, attachment):
        headers = {name.lower(): value for name, value in arguments["headers"]}
        self.requests.append({**arguments, "call": call, "headers": headers, "body": attachment})
        answer = self.replies.pop(0)
        if isinstance(answer, Exception):
            raise answer
        return answer


def send(box, client, host, data="None"):
    return box.run(
        f"{CLIENTS[client]}def handler(payload): return send({URL!r}, {data})", host=host
    )


@each_client
def test_a_streamed_request_reaches_the_host_whole_and_its_reply_comes_back(box, client):
    host = Host(reply(201, headers=[("X-Name", "n")]))
    assert send(box, client, host, r"iter([b'a\r\n\r\n', b'\xff'])").result == [201, "n", "ok"]
    [sent] = host.requests
    assert (sent["call"], sent["method"], sent["url"], sent["timeout"]) == ("http", "POST", URL, 3)
    assert (sent["headers"]["x-key"], sent["body"]) == ("k", b"a\r\n\r\n\xff")


@each_client
def test_each_hop_of_a_redirect_is_a_call_of_its_own(box, client):
    host = Host(reply(302, headers=[("Location", "http://other.example/x")]), reply())
    assert send(box, client, host).result == [200, None, "ok"]
    assert [each["url"] for each in host.requests] == [URL, "http://other.example/x"]


@each_client
def test_a_reply_that_came_in_chunks_with_an_odd_header_is_read(box, client):
    host = Host(reply(headers=[("Transfer-Encoding", "chunked"), ("X-Other", "日本")]))
    assert send(box, client, host).result == [200, None, "ok"]


@pytest.mark.parametrize("client", ["requests", "httpx", "httpx async"])
def test_the_library_decompresses_a_reply(box, client):
    host = Host(reply(body=gzip.compress(b"ok"), headers=[("Content-Encoding", "gzip")]))
    assert send(box, client, host).result == [200, None, "ok"]


@each_client
@pytest.mark.parametrize(
    ("reason", "names"),
    [
        ("connect", ("ConnectionError", "ConnectError", "URLError")),
        ("tls", ("SSLError", "ConnectError", "URLError")),
        ("connect_timeout", ("ConnectTimeout", "ConnectTimeout", "URLError")),
        ("read_timeout", ("ReadTimeout", "ReadTimeout", "TimeoutError")),
        ("read", ("ConnectionError", "ReadError", "ConnectionResetError")),
    ],
)
def test_a_network_fault_is_the_librarys_own_exception(box, client, reason, names):
    name = dict(zip(("requests", "httpx", "urllib"), names, strict=True))[client.split()[0]]
    error = send(box, client, Host(Refusal(reason, "it broke"))).error
    assert (error.kind, error.message.partition(":")[0]) == ("runtime", name)


@each_client
def test_a_refusal_keeps_its_kind_through_the_library(box, client):
    error = send(box, client, Host(Refusal("security", "Not on the list."))).error
    assert (error.kind, error.message) == ("security", "Not on the list.")


def test_async_requests_are_with_the_host_at_the_same_time(box):
    class Meeting:
        barrier = asyncio.Barrier(3)

        async def answer(self, call, arguments, attachment):
            await self.barrier.wait()
            return reply(body=arguments["url"][-1].encode())

    code = """
async def handler(payload):
    replies = await asyncio.gather(*(fetch(f"https://a.example/{n}", None) for n in range(3)))
    return [text for _, _, text in replies]
"""
    assert box.run(CLIENTS["httpx async"] + code, host=Meeting()).result == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("answer", "kind"),
    [(Interruption("policy", "Wait."), "policy"), (KeyError(), "internal"), (object(), "internal")],
    ids=["an interruption", "a host that fails", "an answer that cannot be sent"],
)
def test_the_handler_cannot_catch_what_ends_the_attempt_during_a_call(box, answer, kind):
    code = f"def handler(payload):\n    try: send({URL!r})\n    except BaseException: pass"
    assert box.run(CLIENTS["urllib"] + code, host=Host(answer), timeout=5).error.kind == kind
