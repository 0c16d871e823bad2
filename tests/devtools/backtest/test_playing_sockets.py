"""What comes through the relay is recorded, masked and played back, whatever its encoding."""

import json
from base64 import b64decode, b64encode

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from runner.devtools.backtest.stand_ins import stand_in_for
from runner.model.encodings import compressed
from tests.apps import EXTENDED, raw_entry
from tests.devtools.backtest.trials import CALLS_OUT, backtest, counts
from tests.runtime.network.servers import answering, echo, listening

ONCE = "[retry]\nattempts = 1\n"
SECRET = '[iparams.key]\ntype = "secret"\n'
FORMATS = serialization.PrivateFormat


@pytest.fixture
def play(app, write_app, tmp_path):
    def play(fixture, code, manifest):
        (file := tmp_path / "run.json").write_text(json.dumps(fixture))
        return app.load(write_app("a", code, manifest)).play(file)

    return play


def fixture_of(server, run):
    return server.client.fixture(run.run_id).model_dump(mode="json")


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd"])
def test_compressed_bodies_are_masked_and_played_compressed(server, name, play, encoding):
    body = compressed(b"echo: hidden-value", [encoding])
    code = """
    import gzip
    from urllib.request import Request, urlopen
    def handler(payload):
        sent = gzip.compress(f"key: {payload.iparams['key']}".encode())
        reply = urlopen(Request(payload.iparams["url"], sent, {"Content-Encoding": "gzip"}))
        return reply.headers["Content-Encoding"], reply.read().hex()
    """
    with listening(answering(body, f"Content-Encoding: {encoding}")) as vendor:
        server.setup(name, code, SECRET + CALLS_OUT, {"url": vendor.url, "key": "hidden-value"})
        fixture = fixture_of(server, server.run(name))

    [call] = fixture["calls"]
    assert (call["arguments"]["body"], call["answer"]["body"]) == ("key: ***", "echo: ***")
    played = play(fixture, code, SECRET + CALLS_OUT).result
    assert played == [encoding, compressed(b"echo: ***", [encoding]).hex()]


def test_a_body_that_cannot_be_masked_is_not_kept_and_playback_says_so(server, name, play):
    code = "from urllib.request import urlopen\n"
    code += "def handler(payload): return len(urlopen(payload.iparams['url']).read())"
    with listening(answering(b"part of a file", "Content-Encoding: gzip")) as vendor:
        server.setup(name, code, CALLS_OUT, {"url": vendor.url})
        fixture = fixture_of(server, server.run(name))

    assert "part of a file" not in json.dumps(fixture)
    assert play(fixture, code, CALLS_OUT).error.kind == "unrecorded"


@pytest.mark.parametrize(
    "act",
    [
        lambda peer: peer.request(),
        lambda peer: (peer.request(), peer.reply(b"half", length=100)),
        lambda peer: (peer.request(), peer.request()),
    ],
    ids=["hangs up", "cuts the reply short", "stays silent"],
)
def test_a_fault_is_played_back_as_the_same_exception(server, name, play, act):
    code = "import httpx\ndef handler(payload): httpx.get(payload.iparams['url'], timeout=1)"
    with listening(act) as vendor:
        server.setup(name, code, ONCE + CALLS_OUT, {"url": vendor.url})
        run = server.run(name)

    played = play(fixture_of(server, run), code, CALLS_OUT)

    assert played.error.message.partition(":")[0] == run.error.message.partition(":")[0]


def test_a_timeout_is_played_back_though_the_run_ended_with_its_socket_open(server, name, play):
    code = """
        import http.client, urllib.parse
        kept = []
        def handler(payload):
            address = urllib.parse.urlsplit(payload.iparams["url"]).netloc
            kept.append(http.client.HTTPConnection(address, timeout=1))
            kept[0].request("GET", "/")
            kept[0].getresponse()
    """
    with listening(lambda peer: (peer.request(), peer.request())) as vendor:
        server.setup(name, code, ONCE + CALLS_OUT, {"url": vendor.url})
        run = server.run(name)

    played = play(fixture_of(server, run), code, CALLS_OUT)

    assert run.error.message.startswith("TimeoutError")
    assert played.error.message.startswith("TimeoutError")


def test_a_recording_with_the_url_as_the_handler_wrote_it_plays(server, name, play, stand_in):
    written = stand_in.url.replace("//", "//me@") + "#top"
    code = "import httpx\ndef handler(payload): return httpx.get(payload.event).json()"
    server.setup(name, code, CALLS_OUT, {"url": stand_in.url})
    fixture = fixture_of(server, server.run(name, written))
    fixture["calls"][0]["arguments"]["url"] = written

    assert play(fixture, code, CALLS_OUT).result == {"ok": True}


def test_playback_says_that_it_cannot_replay_a_raw_connection(server, name, play):
    code = "import socket\n"
    code += "def handler(payload): socket.create_connection(('127.0.0.1', payload.event)).close()"
    with listening(echo) as database:
        manifest = EXTENDED + raw_entry(database.port)
        server.setup(name, code, manifest)
        run = server.run(name, database.port)
        error = play(fixture_of(server, run), code, manifest).error
        report = backtest(server.client, name, code, manifest)

    assert (run.success, database.connections) == (True, 1)
    assert (error.kind, "cannot replay the raw connection" in error.message) == ("unrecorded", True)
    assert counts(report) == {"cannot_tell": 1}


def pem(key, form=FORMATS.PKCS8):
    encryption = serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, form, encryption).decode()


@pytest.mark.parametrize(
    ("make", "form"),
    [
        (lambda: rsa.generate_private_key(65537, 2048), FORMATS.TraditionalOpenSSL),
        (lambda: ec.generate_private_key(ec.SECP384R1()), FORMATS.PKCS8),
        (ed25519.Ed25519PrivateKey.generate, FORMATS.PKCS8),
    ],
)
@pytest.mark.parametrize(
    ("save", "load"),
    [
        (str, str),
        (lambda text: "\ufeff " + text.replace("\n", "\r\n"), str),
        (lambda text: text.replace("\n", "\\n"), lambda text: text.replace("\\n", "\n")),
        (lambda text: json.dumps({"k": text, "id": "abcd"}), lambda text: json.loads(text)["k"]),
        (lambda text: b64encode(text.encode()).decode(), lambda text: b64decode(text).decode()),
    ],
    ids=["clean", "from Windows", "on one line", "in JSON", "in base64"],
)
def test_a_keys_stand_in_is_another_key_of_its_type(make, form, save, load):
    key = make()
    secret = pem(key, form)

    stand_in = stand_in_for("key", save(secret))

    other = serialization.load_pem_private_key(load(stand_in).encode(), None)
    assert (type(other), getattr(other, "key_size", 0)) == (type(key), getattr(key, "key_size", 0))
    assert load(stand_in).splitlines()[0] == secret.splitlines()[0]
    assert pem(other) != pem(key) and 'abcd"' not in stand_in


def test_a_fixture_has_a_throwaway_key_and_nothing_of_the_real_one(server, name):
    secret = pem(ec.generate_private_key(ec.SECP256R1()))
    server.setup(name, "def handler(payload): return 1", SECRET, {"key": secret})

    fixture = fixture_of(server, server.run(name))

    assert serialization.load_pem_private_key(fixture["iparams"]["key"].encode(), None)
    assert secret.splitlines()[2] not in json.dumps(fixture)


@pytest.mark.parametrize("start", ['{"access_token": "learned-here', "known: hidden-val"])
def test_a_timeout_inside_a_secret_keeps_none_of_it_and_plays_as_one(server, name, play, start):
    def stall(peer):
        peer.request()
        peer.reply(start.encode(), length=999)
        peer.socket.recv(1)

    code = """
    import httpx
    def handler(payload):
        try:
            httpx.get(payload.iparams["url"], timeout=1)
        except httpx.ReadTimeout:
            return "timed out"
    """
    with listening(stall) as vendor:
        server.setup(name, code, SECRET + CALLS_OUT, {"url": vendor.url, "key": "hidden-value"})
        fixture = fixture_of(server, server.run(name))

    assert fixture["calls"][0]["answer"]["body"] in ('{"access_token": "***', "known: ***")
    assert play(fixture, code, SECRET + CALLS_OUT).result == "timed out"
