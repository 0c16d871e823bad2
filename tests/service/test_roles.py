"""An API process and workers on a cluster that wants a password and a client certificate."""

import datetime
import ipaddress
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from runner.client import Unavailable
from runner.store.journal import Journal
from tests.harness import Server, eventually
from tests.store.direct import Cluster, on_wire
from tests.worker.gate import Gate


def write_certificate(folder):
    """Self-signed, so it is its own authority, for the servers and their clients alike."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "loopback")])
    day = datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(address, critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return str(folder / "cert.pem"), str(folder / "key.pem")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """The settings that every process on the cluster gets."""
    folder = tmp_path_factory.mktemp("cluster")
    cert, key = write_certificate(folder)
    tls = {"cert_file": cert, "key_file": key, "ca_file": cert, "verify": True, "timeout": 30}
    with Cluster(folder, tls=tls) as cluster:
        files = {"nats_ca": cert, "nats_cert": cert, "nats_key": key}
        yield {"nats_url": cluster.url, "secret_keys": "k" * 32, "partitions": 2, **files}


@pytest.fixture(scope="module")
def api(shared, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("api"), role="api", **shared) as running:
        yield running


def ask(shared, work):
    context = ssl.create_default_context(cafile=shared["nats_ca"])
    context.load_cert_chain(shared["nats_cert"], shared["nats_key"])
    return on_wire(shared["nats_url"], work, tls=context)


def worker_ids(shared):
    async def read(wire):
        return [(await Journal(wire, number).last())[0] for number in range(2)]

    return {last.worker_id for last in ask(shared, read) if last.owner}


def test_every_stream_has_three_replicas(api, shared):
    streams = ask(shared, lambda wire: wire.api("STREAM.LIST", timeout=30))["streams"]
    assert {each["config"]["num_replicas"] for each in streams} == {3}


def test_concurrency_holds_as_workers_join_and_leave(api, shared, tmp_path):
    def completed():
        return api.client.runs(tenant="acme", status="completed").items

    with Gate() as gate:
        gate.install(api, "acme", limits="concurrency = 2")
        sent = [api.client.send("acme", "test", {"hold": True}) for _ in range(6)]
        assert api.client.trace(sent[0].correlation_id).events[0].status == "waiting"
        with Server(tmp_path / "a", role="worker", drain_timeout="5m", **shared) as first:
            gate.wait_for(2)
            with Server(tmp_path / "b", role="worker", **shared) as second:
                assert second.token is None
                eventually(lambda: len(worker_ids(shared)) == 2, 60)
                first.process.terminate()
                eventually(lambda: "Stopping" in first.log)
                assert len(gate.seen) == 2
                gate.open()
                assert first.process.wait(60) == 0
                eventually(lambda: len(completed()) == 6, 60)
        assert ([x.attempt for x in completed()], len(gate.seen)) == ([1] * 6, 6)


def test_a_handler_answers_through_another_process_and_a_caller_hears_of_no_worker(
    api, shared, tmp_path
):
    api.setup("asker", "def handler(payload):\n    return payload.event")
    options = {"reply_from": "asker", "reply_timeout": 60}
    url = api.client.put_source("asker", "in", "token", ["t"], **options).url + "?token=t"
    with pytest.raises(Unavailable, match="No worker answered") as refusal:
        api.client.invoke("asker", "asker", "test", {}, timeout="1ms")
    kept = api.http.post(url, json=[0]).json()
    assert kept["fallback"] == "unavailable"
    with Server(tmp_path, role="worker", **shared):
        assert api.wait(kept["correlation_id"]).runs[0].result == [0]
        [late] = api.wait(refusal.value.details["correlation_id"]).runs
        assert (late.status, late.error.kind) == ("terminated", "busy")
        assert api.client.invoke("asker", "asker", "test", [1]).result == [1]
        assert api.http.post(url, json=[2]).json() == [2]


def test_a_caller_hears_of_a_killed_worker_long_before_its_timeout(api, shared, tmp_path):
    with Gate() as gate, Server(tmp_path, role="worker", **shared) as worker:
        gate.install(api, "caller")
        assert api.run("caller").success
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(api.client.invoke, "caller", "caller", "a", {"hold": 1}, timeout=200)
            gate.wait_for(2)
            worker.kill()
            with pytest.raises(Unavailable, match="may have run"):
                call.result(90)


def test_a_process_with_another_key_is_refused(api, shared, tmp_path):
    with pytest.raises(AssertionError, match="HOOKRUNNER_SECRET_KEYS"):
        Server(tmp_path, role="worker", **shared | {"secret_keys": "other" * 8}).start()


def test_a_wrong_password_is_refused_and_never_shown(api, shared, tmp_path):
    url = shared["nats_url"].replace("service:", "service:wrong")
    server = Server(tmp_path, role="worker", **shared | {"nats_url": url})
    with pytest.raises(AssertionError, match="Authorization Violation"):
        server.start()
    assert (server.process.returncode, "wrong" in server.log) == (3, False)
