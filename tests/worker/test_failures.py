"""What survives a crash, a freeze and an outage."""

import os
import signal
from contextlib import suppress

from benchmarks import faults
from runner.errors import Unavailable
from tests.harness import Server
from tests.store.direct import finals, results, send_many
from tests.worker.gate import NETWORK


async def test_a_cluster_loses_doubles_and_reorders_nothing_as_its_parts_fail(tmp_path):
    report = await faults.cluster_run(tmp_path, events=480, short=True)
    assert report.problems == []
    assert report.figures["final outcomes"] == 600


async def test_sigkill_in_mid_backlog_loses_nothing(tmp_path):
    report = await faults.restart_run(tmp_path, events=480)
    assert report.problems == []
    assert report.figures["final outcomes"] == 600


async def test_work_goes_on_after_a_nats_outage_that_outlasts_the_leases(tmp_path):
    report = await faults.outage_run(tmp_path, events=480, seconds=9)
    assert report.problems == []
    assert report.figures["final outcomes"] == 600


def test_an_event_that_kills_its_worker_every_time_ends_failed(tmp_path, stand_in):
    code = f"import httpx\ndef handler(payload): payload.event and httpx.get('{stand_in.url}')"
    manifest = NETWORK + '[retry]\nattempts = 2\nfirst_delay = "1s"\n[limits]\nconcurrency = 1'
    with Server(tmp_path) as server:

        def kill(request):
            os.kill(server.process.pid, signal.SIGKILL)
            return 200, {}

        stand_in.answer = kill
        server.setup("acme", code, manifest)
        server.client.pause("acme", "acme")
        send_many(server, "acme", [True])
        with suppress(Unavailable):  # it may die before it answers
            server.client.resume("acme", "acme")
        for _ in range(2):
            server.process.wait(90)
            server.kill()
            server.start()
        finals(server, "acme", 1)
        found = [(x["attempt"], x["status"], x["error"]["kind"]) for x in results(server, "acme")]
        assert found == [(1, "retrying", "internal"), (2, "failed", "internal")]
        assert len(stand_in.requests) == 2
        assert server.run("acme", False).success
