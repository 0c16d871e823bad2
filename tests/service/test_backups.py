"""`backup` and `restore`, as commands. `benchmarks/faults` has them under heavier load."""

import json
import stat
import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from runner.store.backups.copying import COPIED
from runner.store.collections import BACKUPS, COLLECTIONS
from runner.store.nats.streams import EVENTS, PULSES, RESTORING, STATE
from runner.store.stream_table import StreamTable
from tests.harness import FINAL, Server, eventually, hookrunner
from tests.store.direct import Cluster, finals, on_wire, results, stored

HANDLER = """
from runner.sdk import emit, state

def handler(payload):
    for key in range(10):
        state.set(str(key), "x" * 20_000)
    if payload.event == "first":
        emit("later", {}, delay=8)
    return len(payload.iparams["token"])
"""
MANIFEST = """
on = [{ sources = ["platform", "app:acme"] }]
retry.attempts = 1
iparams.token.type = "secret"
"""


@pytest.fixture(scope="module")
def taken(tmp_path_factory):
    """A backup of an embedded store that was being written to."""
    folder = tmp_path_factory.mktemp("backup")
    file = folder / "store.backup"
    with Server(folder) as server:
        server.setup("acme", HANDLER, MANIFEST, {"token": "hush-hush"})
        server.setup("paused", "def handler(payload): return len(payload.body)")
        server.client.pause("paused", "paused")
        server.client.send("paused", "test", "x" * 3_000_000)
        server.run("acme", "first")
        acknowledged = []
        done = threading.Event()

        def keep_sending():
            while not done.wait(0.02):
                id = f"e{len(acknowledged)}"
                acknowledged.append(server.client.send("acme", "test", {}, event_id=id).event_id)

        sending = threading.Thread(target=keep_sending)
        sending.start()
        try:
            eventually(lambda: len(acknowledged) > 20)
            before = list(acknowledged)
            backing_up = server.cli("backup", file)
        finally:
            done.set()
            sending.join()
        assert backing_up.returncode == 0, backing_up.stderr
    return SimpleNamespace(file=file, acknowledged=before, server=server)


def check_whole(server, taken):
    assert len(stored(server, STATE)) == 10
    server.client.resume("paused", "paused")
    assert finals(server, "paused", 1)[0]["result"] == 3_000_002

    def ended():
        found = [each for each in results(server, "acme") if each["status"] in FINAL]
        has_delayed = any(each["event_type"] == "later" for each in found)
        return (
            found
            if has_delayed and {*taken.acknowledged} <= {x["event_id"] for x in found}
            else None
        )

    found = eventually(ended)
    assert {each["result"] for each in found} == {9}
    assert set(Counter(each["event_id"] for each in found).values()) == {1}
    assert server.client.send("acme", "test", {}, event_id="e0").duplicate
    assert server.run("acme").success


def test_the_file_is_private_and_restores_into_a_new_folder(taken, tmp_path):
    assert stat.S_IMODE(taken.file.stat().st_mode) == 0o600
    done = hookrunner("restore", taken.file, "--data", tmp_path / "data", "--json")
    assert json.loads(done.stdout)["events"] > 20
    with Server(tmp_path) as server:
        check_whole(server, taken)
        publisher = "nats_publisher_url"
        logins = [x.connection[publisher].partition("@")[0] for x in (server, taken.server)]
        assert logins[0] == logins[1]
        refused = server.cli("restore", taken.file, "--force")
        assert (refused.returncode, "in use" in refused.stderr) == (2, True)


def test_it_restores_into_a_new_cluster_whose_backup_restores_into_a_folder(taken, tmp_path):
    second = tmp_path / "second.backup"
    with Cluster(tmp_path / "nats") as cluster:
        env = {"HOOKRUNNER_NATS_URL": cluster.url, "HOOKRUNNER_DATA": str(tmp_path / "a" / "data")}
        done = hookrunner("restore", taken.file, env=env)
        assert done.returncode == 0, done.stderr
        with Server(tmp_path / "a", nats_url=cluster.url) as server:
            info = on_wire(cluster.url, lambda wire: wire.api(f"STREAM.INFO.{EVENTS}"))
            assert info["config"]["num_replicas"] == 3
            check_whole(server, taken)
            assert hookrunner("backup", second, env=env).returncode == 0
            refused = hookrunner("restore", second, "--force", env=env)
            assert (refused.returncode, "Stop every" in refused.stderr) == (2, True)
    assert hookrunner("restore", second, "--data", tmp_path / "b" / "data").returncode == 0
    with Server(tmp_path / "b") as server:
        check_whole(server, taken)


def test_nothing_is_overwritten_unasked(taken, tmp_path):
    with Server(tmp_path) as server:
        server.setup("own", "def handler(payload): return 1")
    before = taken.file.read_bytes()
    for refused in (server.cli("backup", taken.file), server.cli("restore", taken.file)):
        assert (refused.returncode, "--force" in refused.stderr) == (2, True)
    assert taken.file.read_bytes() == before
    assert server.cli("backup", tmp_path / "own.backup").returncode == 0  # with no service
    assert server.cli("restore", taken.file, "--force").returncode == 0
    with server:
        check_whole(server, taken)
    assert server.cli("restore", tmp_path / "own.backup", "--force").returncode == 0
    with server:
        assert server.run("own").success


DAMAGE = {
    "a flipped bit": lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:],
    "a changed header": lambda data: data[:10] + bytes([data[10] ^ 1]) + data[11:],
    "cut short": lambda data: data[:-1],
    "empty": lambda data: b"",
    "something else": lambda data: b"hello\n" * 100,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_refused_before_anything_is_touched(taken, tmp_path, damage):
    (tmp_path / "damaged").write_bytes(DAMAGE[damage](taken.file.read_bytes()))
    done = hookrunner("restore", tmp_path / "damaged", "--data", tmp_path / "data")
    assert (done.returncode, "checksum" in done.stderr) == (2, True)
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("command", "words"),
    [("backup file", "no store"), ("backup absent/file", "absent/file"), ("restore file", "file")],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(tmp_path, command, words):
    done = hookrunner(*command.split(), cwd=tmp_path)
    assert (done.returncode, words in done.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_no_service_starts_on_a_restore_that_was_cut_short(taken, tmp_path):
    with Cluster(tmp_path / "nats", size=1) as nats:
        on_wire(nats.url, lambda wire: wire.api(f"STREAM.CREATE.{RESTORING}", {"name": RESTORING}))
        env = {"HOOKRUNNER_NATS_URL": nats.url, "HOOKRUNNER_DATA": str(tmp_path / "data")}
        assert "has not finished" in hookrunner("serve", "--port", "0", env=env).stderr
        assert hookrunner("restore", taken.file, env=env).returncode == 0
        with Server(tmp_path, nats_url=nats.url) as server:
            assert server.run("acme").success


def test_retention_waits_for_a_backup(tmp_path):
    with Server(tmp_path, retention="1s") as server:
        on_wire(server.nats_url, lambda wire: StreamTable(wire, BACKUPS).put("x", 1))
        server.setup("acme", "def handler(payload): pass")
        for _ in range(3):  # each result outlasts several sweeps
            server.client.send("acme", "test", {})
            finals(server, "acme", 1)
            eventually(lambda: not results(server, "acme"))
        assert len(stored(server, EVENTS)) == 3
        on_wire(server.nats_url, lambda wire: StreamTable(wire, BACKUPS).remove("x"))
        eventually(lambda: not stored(server, EVENTS))


def test_every_stream_that_holds_anything_lasting_is_copied():
    assert {each.stream for each in COLLECTIONS.values()} - {PULSES} == set(COPIED)
