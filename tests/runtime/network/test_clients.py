"""Every HTTP client works through the relay, and fails as it does on a real network."""

import json
import socket
import struct
import subprocess
import sys
import threading

import pytest

from tests.apps import EXTENDED, LOOPBACK, messages, raw_entry
from tests.runtime.network.clients import CLIENTS, FETCH, NAME_THE_ERROR, every_client
from tests.runtime.network.servers import (
    answering,
    closed_port,
    echo,
    port_that_never_accepts,
)


@every_client
def test_a_client_calls_by_tls_and_by_name(apps, serve, trusted, client):
    server = serve(answering(certificate=trusted))
    url = f"https://localhost:{server.port}/a%2Fb?q=1"

    run = apps.run(CLIENTS[client] + FETCH, '[[network]]\nhost = "localhost"', {"url": url})

    assert (run.result, messages(run)) == ("ok", [f"GET {url.partition('?')[0]} → 200"])
    [seen] = server.requests
    assert dict(seen.headers)[b"host"] == f"localhost:{server.port}".encode()


def hang_up(peer):
    peer.request()


def reset(peer):
    peer.request()
    peer.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.socket.close()


def cut_short(peer):
    peer.request()
    peer.reply(b"half", length=100)


def cut_between_chunks(peer):
    peer.request()
    peer.socket.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n")


def stay_silent(peer):
    peer.request()
    peer.request()


@every_client
def test_each_fault_raises_what_it_does_in_plain_python(apps, serve, untrusted, client):
    acts = (hang_up, reset, cut_short, cut_between_chunks, stay_silent)
    urls = {act.__name__: serve(act).url for act in acts}
    urls["untrusted"] = serve(answering(certificate=untrusted)).tls_url
    code = CLIENTS[client] + NAME_THE_ERROR
    plainly = "import json, sys, types\n"
    plainly += "print(json.dumps(handler(types.SimpleNamespace(event=json.load(sys.stdin)))))"

    with closed_port() as closed, port_that_never_accepts() as full:
        urls |= {"refused": f"http://127.0.0.1:{closed}", "full": f"http://127.0.0.1:{full}"}
        command = [sys.executable, "-c", code + plainly]
        expected = json.loads(subprocess.check_output(command, input=json.dumps(urls), text=True))
        raised = apps.result(code, LOOPBACK, urls)

    assert all(expected.values())
    assert raised == expected


@every_client
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_refusal_reaches_the_handler_as_itself(apps, serve, client, scheme):
    server = serve(answering())
    code = """
from runner.sdk import SecurityError
def handler(payload):
    try:
        fetch(payload.event, bytes(2_000_000))
    except SecurityError as error:
        return str(error)
"""
    run = apps.run(CLIENTS[client] + code, "", f"{scheme}://127.0.0.1:{server.port}")

    assert run.error is None or run.error.kind == "security"
    assert '[[network]] host = "127.0.0.1"' in (run.result or run.error.message)
    assert run.success or client == "aiohttp"  # which may meet it as it writes, and wrap it
    assert ([entry.level for entry in run.logs], server.connections) == (["warning"], 0)


@every_client
def test_rules_judge_every_client_before_it_connects(apps, serve, client):
    server = serve(answering())
    rules = '[[rule]]\nname = "r"\naction = "network_access"\neffect = "deny"\nmatch.path = "/a*"'

    run = apps.run(CLIENTS[client] + FETCH, LOOPBACK, {"url": f"{server.url}/admin"}, rules=rules)

    assert (run.error.kind, server.connections) == ("policy", 0)


@every_client
@pytest.mark.parametrize("is_tls", [False, True])
def test_a_handlers_proxy_is_not_used_and_the_log_says_so(apps, serve, trusted, client, is_tls):
    proxy = serve(answering())
    server = serve(answering(certificate=trusted if is_tls else None))
    event = {
        "url": server.tls_url if is_tls else server.url,
        "proxy": f"http://user:hidden@localhost:{proxy.port}",
    }

    run = apps.run(CLIENTS[client] + FETCH, LOOPBACK, event)

    assert (run.result, proxy.connections) == ("ok", 0)
    assert messages(run)[0].startswith(f"The proxy localhost:{proxy.port} is not used.")
    assert b"proxy-authorization" not in dict(server.requests[0].headers)


def test_a_proxy_does_not_open_an_undeclared_host(apps, serve):
    server = serve(answering())
    event = {"url": f"http://localhost:{server.port}", "proxy": server.url}

    run = apps.run(CLIENTS["requests"] + FETCH, LOOPBACK, event)

    assert (run.error.kind, server.connections) == ("security", 0)


def test_a_client_that_nobody_knows_works_too(apps, serve, trusted):
    server = serve(answering(b"plain", certificate=trusted))
    code = """
    import socket, ssl
    def handler(payload):
        sock = socket.create_connection(("127.0.0.1", payload.event))
        with ssl.create_default_context().wrap_socket(sock, server_hostname="127.0.0.1") as tls:
            tls.sendall(b"GET / HTTP/1.0\\r\\nHost: elsewhere.example\\r\\n\\r\\n")
            tls.shutdown(socket.SHUT_WR)
            return tls.makefile().read().splitlines()[-1]
    """
    assert apps.result(code, EXTENDED + LOOPBACK, server.port) == "plain"
    assert dict(server.requests[0].headers)[b"host"] == f"127.0.0.1:{server.port}".encode()


@pytest.mark.parametrize("client", ["async httpx", "aiohttp"])
def test_async_https_works_beside_a_raw_connection(apps, serve, trusted, client):
    server = serve(answering(certificate=trusted))
    raw = serve(echo)
    code = """
import socket
def handler(payload):
    with socket.create_connection(("127.0.0.1", payload.event["port"])):
        return fetch(payload.event["url"])
"""
    manifest = EXTENDED + LOOPBACK + raw_entry(raw.port)
    event = {"port": raw.port, "url": server.tls_url}
    assert apps.result(CLIENTS[client] + code, manifest, event) == "ok"


@pytest.mark.parametrize(
    "together",
    [
        "asyncio.run(gathered(payload.event))",
        "list(ThreadPoolExecutor(20).map(fetch, [payload.event] * 20))",
    ],
)
def test_calls_from_tasks_or_threads_are_with_the_server_at_once(apps, serve, together):
    everyone = threading.Barrier(20, timeout=30)

    def meet(peer):
        peer.request()
        peer.reply(str(everyone.wait()).encode())

    code = f"""
from concurrent.futures import ThreadPoolExecutor
async def gathered(url):
    return await asyncio.gather(*(ask(url, None, 60, None) for _ in range(20)))
def handler(payload):
    return sorted(map(int, {together}))
"""
    result = apps.result(CLIENTS["async httpx"] + code, EXTENDED + LOOPBACK, serve(meet).url)
    assert result == list(range(20))


def test_a_client_certificate_is_not_dropped_in_silence(apps, serve, trusted):
    server = serve(answering(certificate=trusted))
    code = "import requests\ndef handler(payload): requests.get(payload.event, cert='me.pem')"
    files = {"me.pem": trusted.private_key_and_cert_chain_pem.bytes()}

    run = apps.run(code, 'files = ["me.pem"]\n' + LOOPBACK, server.tls_url, files=files)

    assert "client certificate is not sent" in messages(run)[0]


def test_the_handler_cannot_catch_a_wait_for_approval(apps, serve):
    rules = '[[rule]]\nname = "r"\naction = "network_access"\neffect = "require_approval"'
    code = "def handler(payload):\n try: fetch(payload.event)\n except BaseException: return 1"

    run = apps.run(CLIENTS["urllib"] + code, LOOPBACK, serve(answering()).url, rules=rules)

    assert run.status == "awaiting_approval"
