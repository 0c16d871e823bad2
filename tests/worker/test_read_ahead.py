import asyncio
import re
import signal

import nats

from tests.harness import Server, eventually

BURST = 20_000
COUNTER = """
from runner.sdk import state

def handler(payload):
    return state.increment("runs")
"""


def events_read(server):
    found = re.search(r"^hookrunner_events_total (\S+)", server.http.get("/metrics").text, re.M)
    return float(found[1]) if found else 0


async def publish_burst(server):
    connection = await nats.connect(server.nats_url)
    stream = connection.jetstream()
    for _ in range(BURST // 1000):
        for _ in range(999):
            await connection.publish("hooks.events.busy.test", b"{}")
        await stream.publish("hooks.events.busy.test", b"{}", timeout=60)
    await connection.close()


async def publish_until_one_runs(server):
    """Gives how many were sent."""
    connection = await nats.connect(server.nats_url)
    results, sent = await connection.subscribe("hooks.results.quiet.>"), 0
    while not results.pending_msgs and sent < 600:
        await connection.jetstream().publish("hooks.events.quiet.test", b"{}", timeout=60)
        sent += 1
        await asyncio.sleep(0.2)
    await connection.close()
    return sent


def test_a_quiet_tenant_passes_a_burst_in_its_partition_and_still_runs_once(tmp_path):
    with Server(tmp_path, partitions=1) as server:
        server.setup("quiet", COUNTER, "[limits]\nconcurrency = 1")
        server.process.send_signal(signal.SIGSTOP)
        try:
            asyncio.run(publish_burst(server))
        finally:
            server.process.send_signal(signal.SIGCONT)

        sent = asyncio.run(publish_until_one_runs(server))

        assert events_read(server) < BURST
        server.stop()  # so that another holder must read those events again
        server.start()

        def results():
            runs = server.client.runs(tenant="quiet", status="completed", limit=1000).items
            return len(runs) == sent and [run.result for run in reversed(runs)]

        assert eventually(results, 120) == list(range(1, sent + 1))
        last = server.client.send("quiet", "test", {}).correlation_id
        assert server.wait(last, seconds=120).runs[0].result == sent + 1
