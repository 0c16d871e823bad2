"""When the cause of a fault ends, work goes on with no hand on it. Until then, it is said."""

import json
import signal
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import httpx
import pytest

from runner.errors import Unavailable
from runner.store.nats.streams import EVENTS
from tests.harness import ROOT, Server, eventually, hookrunner
from tests.store.damage import cut_tail, filled, small_disk
from tests.store.direct import Cluster, finals, on_wire, results, send_many
from tests.web.console.browsing import proof_in

ECHO = "def handler(payload): return len(payload.body)"
KEYS = "k" * 32


def is_ready(server):
    return httpx.get(f"{server.url}/readyz", timeout=30).status_code == 200


def console(server):
    with httpx.Client(base_url=server.url, timeout=30) as browser:
        form = {"token": server.token, "proof": proof_in(browser.get("/"))}
        return browser.post("/sign-in", data=form, follow_redirects=True).text


def check_it_is_said(server, kind, words):
    def said():
        answer = httpx.get(f"{server.url}/readyz", timeout=30)
        metrics = httpx.get(f"{server.url}/metrics", timeout=30).text
        is_counted = f'hookrunner_trouble{{kind="{kind}"}} 1' in metrics
        return answer.status_code == 503 and words in answer.text and is_counted

    eventually(said, 60, f"news of {words!r}")
    assert words in server.log
    assert words in console(server)


def check_it_heals(server, kind):
    eventually(lambda: is_ready(server), 60, "readiness")
    assert server.run("acme").success
    eventually(lambda: f'hookrunner_trouble{{kind="{kind}"}} 0' in server.http.get("/metrics").text)
    assert server.process.poll() is None
    assert "Traceback" not in server.log


def send_until_refused(server):
    for count in range(100):
        try:
            server.client.send("acme", "test", "x" * 5000)
        except Unavailable:
            return count
    pytest.fail("nothing was refused")


def test_a_full_data_disk_restarts_the_embedded_server_once_it_has_room(tmp_path):
    with small_disk(tmp_path / "data") as disk, Server(tmp_path) as server:
        server.setup("acme", ECHO)
        server.run("acme")
        with filled(disk):
            accepted = send_until_refused(server)
            check_it_is_said(server, "store", "no space left on device")
        check_it_heals(server, "store")
        assert len(finals(server, "acme", accepted + 2)) >= accepted + 2


def test_of_an_operators_own_server_it_says_which_one_to_restart(tmp_path):
    with (
        small_disk(tmp_path / "nats" / "node0") as disk,
        Cluster(tmp_path / "nats", size=1) as nats,
        Server(tmp_path, nats_url=nats.url) as server,
    ):
        server.setup("acme", ECHO)
        with filled(disk):
            send_until_refused(server)
        check_it_is_said(server, "store", "restart the server node0")
        nats.kill("node0")
        nats.start("node0")
        check_it_heals(server, "store")


def test_an_index_with_no_room_is_said_and_catches_up(tmp_path, nats):
    with small_disk(tmp_path / "data") as disk, Server(tmp_path, nats_url=nats.url) as server:
        server.setup("acme", ECHO)
        with filled(disk):
            send_many(server, "acme", range(50))
            finals(server, "acme", 50)
            eventually(lambda: "The index cannot be written" in server.log)
            assert is_ready(server)
        check_it_heals(server, "index")
        assert len(server.client.runs(limit=100).items) == 51


SMALL_CACHE = """
import runner.store.backlog as backlog
backlog._SCHEMA = backlog._SCHEMA + "PRAGMA cache_size = -100;"
"""


def customised(folder, code):
    """The environment of a process that runs this code first."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(
        f"import sys\nif not sys.flags.no_site:\n exec({code!r})"
    )
    return {"PYTHONPATH": f"{folder}:{ROOT}"}


def test_a_full_temporary_folder_costs_no_run_and_no_attempt(tmp_path):
    env = customised(tmp_path / "custom", SMALL_CACHE)  # or it would take 100,000 events to spill
    with (
        small_disk(tmp_path / "tmp", "32m") as disk,
        Server(tmp_path, env=env | {"TMPDIR": str(disk)}) as server,
    ):
        server.setup("acme", ECHO, '[[on]]\norder_by = "key"')
        server.client.pause("acme", "acme")
        with filled(disk):
            send_many(server, "acme", [{"key": number % 20} for number in range(1000)])
            check_it_is_said(server, "backlog", "temporary folder")
        server.client.resume("acme", "acme")
        check_it_heals(server, "backlog")
        finals(server, "acme", 1001)
        assert [each["status"] for each in results(server, "acme")] == ["completed"] * 1001


@contextmanager
def another_password(nats):
    file = nats.folder / "node0.conf"
    before = file.read_text()
    config = json.loads(before)
    config["authorization"]["password"] = "another"
    file.write_text(json.dumps(config, indent=2))
    nats.processes["node0"].send_signal(signal.SIGHUP)
    yield
    file.write_text(before)
    nats.processes["node0"].send_signal(signal.SIGHUP)


@pytest.fixture
def nats(tmp_path):
    with Cluster(tmp_path / "nats", size=1) as running:
        yield running


def test_a_password_that_is_refused_for_a_while_is_tried_again(tmp_path, nats):
    with Server(tmp_path, nats_url=nats.url) as server:
        server.setup("acme", ECHO)
        with another_password(nats):
            check_it_is_said(server, "connection", "Authorization Violation")
        check_it_heals(server, "connection")
        assert nats.url.split(":")[2].partition("@")[0] not in server.log


def test_a_service_that_outlives_its_servers_power_loss_skips_no_event(tmp_path, nats):
    with Server(tmp_path, nats_url=nats.url) as server:
        server.setup("acme", ECHO)
        send_many(server, "acme", range(30))
        finals(server, "acme", 30)
        eventually(lambda: len(server.client.events().items) == 30)
        server.process.send_signal(signal.SIGSTOP)  # so that the numbers are reused unseen
        nats.kill("node0")
        cut_tail(nats.folder / "node0", EVENTS, 10)
        nats.start("node0")
        send_many(server, "acme", ["later"] * 25)
        server.process.send_signal(signal.SIGCONT)
        assert [each["result"] for each in finals(server, "acme", 55)[30:]] == [7] * 25
        listed = server.client.events().items
        assert [(each.size, len(each.run_ids)) for each in listed[:25]] == [(7, 1)] * 25


def test_a_process_that_cannot_heal_exits(tmp_path, nats):
    code = "import runner.store.healer as healer\nhealer._GIVE_UP_AFTER_SECONDS = 1"
    with Server(tmp_path, nats_url=nats.url, env=customised(tmp_path / "custom", code)) as server:
        on_wire(nats.url, lambda wire: wire.api(f"STREAM.DELETE.{EVENTS}"))
        assert server.process.wait(90) == 3
        assert f"has lost the stream {EVENTS}" in server.log


AN_HOUR_SLOW = "import time\nreal = time.time\ntime.time = lambda: real() - 3600"
DELAYS = """
from runner.sdk import Retry, emit

def handler(payload):
    if payload.meta["type"] == "test":
        emit("later", {}, delay=600)
        raise Retry(after=600)
"""


def test_due_times_follow_the_stores_clock_and_doctor_reports_the_skew(tmp_path, nats):
    env = customised(tmp_path / "custom", AN_HOUR_SLOW)
    shared = {"nats_url": nats.url, "secret_keys": KEYS}
    with (
        Server(tmp_path / "api", role="api", **shared) as api,
        Server(tmp_path / "worker", role="worker", env=env, **shared) as worker,
    ):
        api.setup("acme", DELAYS)
        began = datetime.now(UTC)
        run = api.run("acme", statuses=["retrying"])
        due_in = (run.next_attempt_at - began).total_seconds()
        assert 599 < due_in < 601 + (datetime.now(UTC) - began).total_seconds()
        eventually(lambda: "3,600 seconds behind" in console(api))
        time.sleep(1)  # NATS would have delivered an event that was due an hour ago
        assert [each.type for each in api.client.events().items] == ["test"]
        assert "3,600 seconds behind" in worker.log
        assert is_ready(worker)
        done = hookrunner("doctor", "--json", env=env | {"HOOKRUNNER_NATS_URL": nats.url})
    clocks = [each for each in json.loads(done.stdout)["checks"] if each["name"] == "clock"]
    assert [(x["status"], "3,600" in x["detail"]) for x in clocks] == [("warning", True)] * 2
