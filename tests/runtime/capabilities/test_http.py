import base64
import gzip
import json
import subprocess
import sys
import threading

import pytest

from runner import Policy, Sandbox
from runner.runtime.capabilities.http import MAX_CALLS, MAX_SNIPPET_BODY
from runner.runtime.network.messages import destination
from runner.sandbox.job import Refusal
from tests.harness import Server, StandIn, clean_environment

ONCE = "[retry]\nattempts = 1\n"
LOOPBACK = ONCE + '[[network]]\nhost = "127.0.0.1"\n'
CLIENTS = {
    "requests": """
import requests
def fetch(url, body=None, timeout=60):
    reply = requests.request("POST" if body else "GET", url, data=body, timeout=timeout)
    return reply.status_code, reply.text
""",
    "httpx": """
import httpx
def fetch(url, body=None, timeout=60):
    method = "POST" if body else "GET"
    reply = httpx.request(method, url, content=body, timeout=timeout, follow_redirects=True)
    return reply.status_code, reply.text
""",
    "async httpx": """
import asyncio, httpx
async def ask(url, body, timeout):
    async with httpx.AsyncClient(timeout=timeout, follow_redirects=True) as client:
        return await client.request("POST" if body else "GET", url, content=body)
def fetch(url, body=None, timeout=60):
    reply = asyncio.run(ask(url, body, timeout))
    return reply.status_code, reply.text
""",
    "urllib": """
import urllib.request
def fetch(url, body=None, timeout=60):
    with urllib.request.urlopen(url, body, timeout) as reply:
        return reply.status, reply.read().decode()
""",
}
GET = "def handler(payload):\n    return fetch(payload.event)\n"
every_client = pytest.mark.parametrize("client", CLIENTS)


@every_client
def test_a_library_posts_and_reads_a_reply_in_the_encoding_that_it_asked_for(run, stand_in, client):
    def answer(request):
        if "gzip" in request.headers["accept-encoding"]:
            return 201, gzip.compress(b"made"), {"Content-Encoding": "gzip"}
        return 201, b"made"

    stand_in.answer = answer
    code = "def handler(payload):\n    return fetch(payload.event, b'\\x00\\xff')\n"

    result = run(CLIENTS[client] + code, LOOPBACK, f"{stand_in.url}/a%2Fb?q=%20x")

    assert result.result == [201, "made"]
    [seen] = stand_in.requests
    assert (seen.method, seen.path, seen.body) == ("POST", "/a%2Fb?q=%20x", b"\x00\xff")


def test_a_call_is_a_line_in_the_trace(run, server, stand_in):
    result = run(CLIENTS["httpx"] + GET, LOOPBACK, f"{stand_in.url}/orders?key=hidden")

    [entry] = server.client.trace(result.correlation_id).logs[0].entries
    assert entry.message == f"GET {stand_in.url}/orders → 200"


def test_a_call_is_a_child_span_that_the_other_service_can_continue(stand_in):
    program = """
import asyncio, json, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from runner import Policy, Sandbox
trace.set_tracer_provider(provider := TracerProvider())
lines = ConsoleSpanExporter(formatter=lambda span: span.to_json(None) + "\\n")
provider.add_span_processor(SimpleSpanProcessor(lines))
async def main():
    async with Sandbox(Policy(network=["*"], allow_private_networks=["127.0.0.1"])) as sandbox:
        await sandbox.execute(sys.argv[1], event=sys.argv[2])
asyncio.run(main())
"""
    command = [sys.executable, "-c", program, CLIENTS["urllib"] + GET, stand_in.url]

    lines = subprocess.check_output(command, env=clean_environment(), timeout=300).splitlines()

    call, execution = map(json.loads, lines)
    assert (call["name"], call["parent_id"]) == ("GET", execution["context"]["span_id"])
    assert call["context"]["span_id"][2:] in stand_in.requests[0].headers["traceparent"]


def test_a_header_in_utf8_keeps_its_bytes(run, stand_in):
    code = """
    import httpx
    def handler(payload):
        httpx.get(payload.event, headers={"X-Title": "Café ✓".encode(), "Host": "other.example"})
    """
    assert run(code, LOOPBACK, stand_in.url).success
    headers = stand_in.requests[0].headers
    assert headers["x-title"].encode("latin-1").decode() == "Café ✓"
    assert headers["host"] == stand_in.url.removeprefix("http://")


@every_client
def test_an_undeclared_host_names_the_manifest_key(run, stand_in, client):
    error = run(CLIENTS[client] + GET, "", stand_in.url).error

    assert error.kind == "security"
    assert '[[network]] host = "127.0.0.1"' in error.message
    assert stand_in.requests == []


def test_an_undeclared_method_names_the_manifest_key(run, stand_in):
    error = run(CLIENTS["requests"] + GET, LOOPBACK + 'methods = ["POST"]', stand_in.url).error

    assert (error.kind, stand_in.requests) == ("security", [])
    assert "`methods`" in error.message


def test_a_refusal_that_is_caught_is_still_logged(run, server, stand_in):
    code = """
def handler(payload):
    try:
        fetch(payload.event)
    except Exception:
        return "caught"
"""
    result = run(CLIENTS["httpx"] + code, "", stand_in.url)

    assert result.result == "caught"
    [entry] = server.client.trace(result.correlation_id).logs[0].entries
    assert (entry.level, "not declared" in entry.message) == ("warning", True)


@every_client
def test_a_redirect_is_followed_only_to_a_declared_host(run, server, name, stand_in, client):
    with StandIn() as elsewhere:
        places = {"/near": "/end", "/far": elsewhere.url}
        stand_in.answer = lambda seen: (
            (302, b"", {"Location": places[seen.path]}) if seen.path in places else (200, b"end")
        )
        manifest = ONCE + '[iparams.url]\ntype = "url"\n[[network]]\niparam = "url"'
        near = run(CLIENTS[client] + GET, manifest, f"{stand_in.url}/near", {"url": stand_in.url})
        far = server.run(name, f"{stand_in.url}/far")

    assert near.result == [200, "end"]
    assert (far.error.kind, elsewhere.requests) == ("security", [])


def test_loopback_is_refused_by_default_under_any_name(tmp_path, stand_in):
    port = stand_in.url.rpartition(":")[2]
    with Server(tmp_path, allow_private_networks="") as server:
        server.setup("open", CLIENTS["requests"] + GET, ONCE + '[[network]]\nhost = "*"')
        errors = {
            host: server.run("open", f"http://{host}:{port}/").error
            for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433", "0x7f.1")
        }

    assert {host: error.kind for host, error in errors.items()} == dict.fromkeys(errors, "security")
    assert "HOOKRUNNER_ALLOW_PRIVATE_NETWORKS" in errors["localhost"].message
    assert stand_in.requests == []


def test_a_reply_that_inflates_hugely_costs_only_the_run_its_memory(run, stand_in):
    packed = gzip.compress(bytes(64 << 20), 1)
    stand_in.answer = lambda _: (200, packed, {"Content-Encoding": "gzip"})

    manifest = LOOPBACK + '[limits]\nmemory = "32MiB"'
    assert run(CLIENTS["httpx"] + GET, manifest, stand_in.url).error.kind == "memory"


@pytest.mark.parametrize("body", ["None", f"bytes({MAX_SNIPPET_BODY + 1})"])
async def test_a_snippets_bodies_are_capped_lower(stand_in, body):
    stand_in.answer = lambda _: (200, bytes(MAX_SNIPPET_BODY + 1))
    code = f"def handler(payload):\n    fetch(payload.event, {body})\n"

    async with Sandbox(Policy(network=["*"], allow_private_networks=["127.0.0.1"])) as sandbox:
        error = (await sandbox.execute(CLIENTS["httpx"] + code, event=stand_in.url)).error

    assert (error.kind, "16MiB" in error.message) == ("policy", True)
    assert len(stand_in.requests) == (body == "None")


def test_calls_are_capped_and_share_one_connection(run, stand_in):
    connections = set()  # the stand-in gives each a thread

    def answer(_):
        connections.add(threading.current_thread())
        return 200, b""

    stand_in.answer = answer
    code = "def handler(payload):\n    while True:\n        fetch(payload.event)\n"

    error = run(CLIENTS["urllib"] + code, LOOPBACK + '[limits]\ntimeout = "2m"', stand_in.url).error

    assert (error.kind, f"{MAX_CALLS} HTTP calls" in error.message) == ("policy", True)
    assert (len(stand_in.requests), len(connections)) == (MAX_CALLS, 1)


def test_cookies_and_credentials_stay_in_their_run(run, server, name, stand_in):
    stand_in.answer = lambda _: (200, b"", {"Set-Cookie": "session=abc"})
    code = """
    import requests
    session = requests.Session()
    def handler(payload):
        session.get(payload.event)
        session.get(payload.event)
    """
    manifest = ONCE + '[[network]]\nhost = "localhost"'  # jars ignore cookies from an address
    url = stand_in.url.replace("127.0.0.1", "localhost")
    assert run(code, manifest, url.replace("//", "//me:word@")).success
    assert server.run(name, url).success

    basic = "Basic " + base64.b64encode(b"me:word").decode()
    assert [
        (x.headers.get("cookie"), x.headers.get("authorization")) for x in stand_in.requests
    ] == [
        (None, basic),
        ("session=abc", basic),
        (None, None),
        ("session=abc", None),
    ]


def test_a_hundred_runs_wait_on_http_at_the_same_time(server, name, stand_in):
    everyone = threading.Barrier(100, timeout=110)
    stand_in.answer = lambda _: (200, everyone.wait())
    code = "def handler(payload):\n    return int(fetch(payload.event, timeout=120)[1])\n"
    limits = '[limits]\nconcurrency = 100\ntimeout = "120s"'
    server.setup(name, CLIENTS["httpx"] + code, LOOPBACK + limits)

    for _ in range(100):
        server.client.send(name, "test", stand_in.url, correlation_id=name)

    runs = server.wait(name, count=100, seconds=150).runs
    assert {run.result for run in runs} == set(range(100))


@pytest.mark.parametrize(
    "url", ["ftp://example.com", "http://", "http://a b/", "http://a:99999", "http://a\\b.example"]
)
def test_a_url_that_parsers_could_read_differently_is_refused(url):
    with pytest.raises(Refusal):
        destination(url)


def test_the_host_that_is_judged_is_the_one_that_is_called():
    assert destination("https://a.example@b.example/x?y#z") == (
        "https://b.example/x?y",
        "b.example",
        443,
        "/x",
    )
