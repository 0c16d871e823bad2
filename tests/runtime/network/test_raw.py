"""Raw connections, by `tcp` in [[network]]."""

import threading

import pytest

from runner import Policy
from tests.apps import EXTENDED, LOOPBACK, messages, packages_in, raw_entry
from tests.harness import eventually
from tests.runtime.network.servers import (
    closed_port,
    echo,
    mail_server,
    port_that_never_accepts,
    tunnelling,
)

MAIL = """
import smtplib
def handler(payload):
    with smtplib.SMTP("localhost", payload.event, timeout=30) as server:
        server.starttls()
        server.sendmail("a@example.test", "b@example.test", "hi")
"""
PING = """
import socket
def handler(payload):
    with socket.create_connection(("127.0.0.1", payload.event), timeout=1) as sock:
        sock.settimeout(30)
        sock.sendall(b"ping\\r\\n")
        sock.shutdown(socket.SHUT_WR)
        return sock.makefile().read()
"""
ASYNC_PING = """
import asyncio
async def handler(payload):
    port, tls = payload.event
    connecting = asyncio.open_connection("localhost", port, ssl=tls or None)
    reader, writer = await asyncio.wait_for(connecting, 2 if tls is None else 30)
    writer.write(b"ping")
    return await reader.readexactly(4)
"""
# What a C library does: it finds libc's functions once it is loaded, and never uses `socket`.
NATIVE = """
import ctypes, os, struct
def ping(host, port):
    libc = ctypes.CDLL(None, use_errno=True)
    found = ctypes.c_void_p()
    assert libc.getaddrinfo(host.encode(), str(port).encode(), None, ctypes.byref(found)) == 0
    _, family, _, _, size, address = struct.unpack("iiiiIP", ctypes.string_at(found, 32))
    fd = libc.socket(family, 1, 0)
    if libc.connect(fd, ctypes.c_void_p(address), size):
        raise RuntimeError(os.strerror(ctypes.get_errno()))
    os.write(fd, b"ping")
    return os.read(fd, 4)
"""
USE_NATIVE = "import driver\ndef handler(payload): return driver.ping('localhost', payload.event)"


def test_mail_goes_by_starttls_and_shows_in_the_trace(apps, serve, trusted):
    received = []
    port = serve(mail_server(trusted, received)).port

    run = apps.run(MAIL, EXTENDED + raw_entry(port, "localhost"), port)

    assert (run.error, received) == (None, [(b"hi\r\n", True)])
    [entry] = run.logs
    assert entry.message.startswith(f"tcp localhost:{port} → ") and entry.fields["call"] == "tcp"


def test_starttls_verifies_even_where_python_would_not(apps, serve, untrusted):
    received = []
    port = serve(mail_server(untrusted, received)).port

    run = apps.run(MAIL, EXTENDED + raw_entry(port, "localhost"), port)

    assert "CERTIFICATE_VERIFY_FAILED" in run.error.traceback
    assert received == []


def test_tls_in_asyncio_is_real_and_verified(apps, serve, trusted, untrusted):
    def run(certificate):
        def act(peer):
            peer.start_tls(certificate)
            echo(peer)

        port = serve(act).port
        return apps.run(ASYNC_PING, raw_entry(port, "localhost"), [port, True])

    assert run(trusted).result == "ping"
    assert run(untrusted).error.message.startswith("SSLCertVerificationError")


def test_a_failure_to_connect_is_the_usual_exception(apps):
    def errors(port):
        manifest = EXTENDED + raw_entry(port) + raw_entry(port, "localhost")
        runs = (apps.run(PING, manifest, port), apps.run(ASYNC_PING, manifest, [port, None]))
        return [run.error.message.partition(":")[0] for run in runs]

    with closed_port() as port:
        assert errors(port) == ["ConnectionRefusedError"] * 2
    with port_that_never_accepts() as port:
        assert errors(port) == ["TimeoutError"] * 2


def test_what_a_handler_wrote_just_before_it_returned_arrives(apps, serve):
    sizes = []
    port = serve(lambda peer: sizes.append(len(peer.socket.makefile("rb").read()))).port
    code = """
    import socket
    def handler(payload):
        socket.create_connection(("127.0.0.1", payload.event)).sendall(bytes(3_000_000))
    """
    apps.result(code, EXTENDED + raw_entry(port), port)

    assert eventually(lambda: sizes) == [3_000_000]


@pytest.mark.parametrize("code", [PING, MAIL], ids=["writes first", "waits for a greeting"])
def test_an_http_entry_never_covers_a_raw_connection(apps, serve, code):
    server = serve(echo)

    error = apps.run(code, EXTENDED + '[[network]]\nhost = "*"', server.port).error

    assert (error.kind, server.connections) == ("security", 0)
    assert f"tcp = [{server.port}]" in error.message


def test_a_raw_entry_covers_only_its_ports(apps, serve):
    server = serve(echo)

    error = apps.run(PING, EXTENDED + raw_entry(server.port - 1), server.port).error

    assert (error.kind, server.connections) == ("security", 0)
    assert f'host = "127.0.0.1" and tcp = [{server.port}]' in error.message


def test_the_address_is_checked_as_for_http(apps, serve):
    server = serve(echo)
    manifest = EXTENDED + raw_entry(server.port) + raw_entry(server.port, "localhost")

    blocking = apps.run(PING, manifest, server.port, private=[])
    in_asyncio = apps.run(ASYNC_PING, manifest, [server.port, False], private=[])

    assert (blocking.error.kind, in_asyncio.error.kind) == ("security", "security")
    assert server.connections == 0


@pytest.mark.parametrize(
    ("effect", "status"), [("deny", "failed"), ("require_approval", "awaiting_approval")]
)
def test_a_rule_about_requests_applies_to_a_raw_connection(apps, serve, effect, status):
    server = serve(echo)
    rules = f'[[rule]]\nname = "r"\naction = "network_access"\neffect = "{effect}"\n'

    manifest = EXTENDED + raw_entry(server.port)
    run = apps.run(PING, manifest, server.port, rules=rules + 'match.method = "DELETE"')

    assert (run.status, server.connections) == (status, 0)


def test_a_raw_connection_goes_through_the_operators_proxy(apps, serve):
    proxy = serve(tunnelling)
    port = serve(echo).port

    assert apps.result(PING, EXTENDED + raw_entry(port), port, proxy=proxy.url) == "ping\n"
    assert proxy.connections == 1


def test_a_native_client_connects_by_name_and_its_refusals_are_explained(apps, serve, tmp_path):
    server = serve(echo)
    options = {"event": server.port, "packages": packages_in(tmp_path, {"driver": NATIVE})}
    declared = raw_entry(server.port, "localhost")

    undeclared = apps.run(USE_NATIVE, **options).error
    private = apps.run(USE_NATIVE, declared, private=[], **options).error

    assert (undeclared.kind, f"tcp = [{server.port}]" in undeclared.message) == ("security", True)
    assert (private.kind, "is private" in private.message) == ("security", True)
    assert server.connections == 0
    assert apps.result(USE_NATIVE, declared, **options) == "ping"


def test_a_snippet_cannot_have_raw_connections():
    with pytest.raises(ValueError, match="only an app"):
        Policy(network=[{"host": "db.example", "tcp": [5432]}])


def test_with_no_language_layer_a_relayed_socket_cannot_be_aimed_elsewhere(unguarded, serve):
    declared = serve(echo)
    other = serve(echo)
    code = """
    import _socket, ctypes, socket, struct
    from runner.guest import channel
    def handler(payload):
        declared, other = payload.event
        libc = ctypes.CDLL(None, use_errno=True)
        sock = socket.create_connection(("127.0.0.1", declared))
        address = struct.pack("H", 2) + other.to_bytes(2) + bytes([127, 0, 0, 1]) + bytes(8)
        asked = {"host": "127.0.0.1", "port": other, "timeout": None, "is_http": True}
        claimed = _socket.socket(fileno=channel.ask("socket.connect", asked)["descriptor"])
        claimed.send(b"GET / HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n")
        return [
            libc.socket(2, 1, 0),
            libc.connect(sock.fileno(), address, 16),
            libc.sendto(sock.fileno(), b"x", 1, 0, address, 16),
            claimed.recv(1),
        ]
    """
    ports = [declared.port, other.port]
    assert unguarded.result(code, raw_entry(declared.port), ports) == [-1, -1, -1, ""]
    assert other.connections == 0


def test_with_no_language_layer_connections_are_bounded_and_end_with_the_run(unguarded, serve):
    ended = threading.Semaphore(0)

    def hold(peer):
        peer.socket.recv(1)
        ended.release()

    port = serve(hold).port
    code = """
    from runner.guest import channel
    import os, socket
    def handler(payload):
        kept = [socket.create_connection(("127.0.0.1", payload.event)) for _ in range(5)]
        asked = {"host": "127.0.0.1", "port": 80, "timeout": None, "is_http": True}
        while "refusal" not in (answer := channel.ask("socket.connect", asked)):
            kept.append(answer)
        return len(kept), answer["refusal"]["message"]
    """
    run = unguarded.run(code, LOOPBACK + raw_entry(port), port)

    count, message = run.result
    assert count <= 500 and ("500 connections" in message or "too many connections" in message)
    assert all(ended.acquire(timeout=30) for _ in range(5))
    assert len(messages(run)) == 5


@pytest.mark.parametrize("act", ["socket(type=socket.SOCK_DGRAM)", "create_server(('', 0))"])
def test_other_sockets_are_refused_with_what_there_is(apps, act):
    error = apps.run(f"import socket\ndef handler(payload): socket.{act}", EXTENDED).error

    assert (error.kind, "[[network]]" in error.message) == ("security", True)


def test_with_no_language_layer_sockets_that_a_run_never_takes_do_not_pile_up(unguarded):
    code = """
    import time
    from runner.guest import channel
    def handler(payload):
        asked = {"host": "127.0.0.1", "port": payload.event, "timeout": None, "is_http": False}
        for number in range(5000):
            channel.send(["call", number, "socket.connect", asked])
            time.sleep(0.001)
    """
    with closed_port() as port:
        error = unguarded.run(code, raw_entry(port), port).error

    assert error.message == "The run does not read the answers to its calls."
