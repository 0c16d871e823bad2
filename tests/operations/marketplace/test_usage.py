"""Usage, against a count that is made from the public stream of results and a vendor's log."""

import asyncio
import json
from collections import Counter

import nats
import pytest

from tests.harness import Server, StandIn, eventually

CODE = """
import httpx
def handler(payload):
    httpx.get(payload.iparams["url"])
    assert payload.meta.attempt > payload.event % 3
"""
MANIFEST = """
[retry]
attempts = 20
first_delay = "50ms"
max_delay = "50ms"
[iparams.url]
type = "url"
[[network]]
iparam = "url"
"""
TENANTS = ("acme", "globex")


async def published_results(server):
    connection = await nats.connect(server.connection["nats_reader_url"])
    stream = connection.jetstream()
    count = (await stream.stream_info("HOOKRUNNER_RESULTS")).state.messages
    feed = await stream.subscribe("hooks.results.>", ordered_consumer=True)
    results = [json.loads((await feed.next_msg(30)).data) for _ in range(count)]
    await connection.close()
    return results


async def results_kept(server):
    async with await nats.connect(server.connection["nats_reader_url"]) as connection:
        return (await connection.jetstream().stream_info("HOOKRUNNER_RESULTS")).state.messages


def billed(server, tenant):
    sums = Counter()
    for hour in server.client.usage(tenant=tenant).items:
        sums.update(hour.model_dump(include={"runs", "attempts", "cpu_ms", "http_calls"}))
    return sums


def install(server, vendor):
    server.deploy("crm", CODE, MANIFEST)
    for tenant in TENANTS:
        server.client.install(tenant, "crm", {"url": f"{vendor.url}/{tenant}"})


def completed(server):
    return len(server.client.runs(status="completed", limit=1000).items)


def lose_the_index(server):
    files = list(server.data.rglob("index*.*"))
    assert files
    for file in files:
        file.unlink()


def test_it_is_exact_after_sigkills_and_a_rebuilt_index(tmp_path):
    with StandIn() as vendor, Server(tmp_path) as server:
        install(server, vendor)
        for _ in range(3):
            calls = len(vendor.requests)
            server.client.suspend_app("crm")
            for number in range(30):
                for tenant in TENANTS:
                    server.client.send(tenant, "test", number)
            server.client.unsuspend_app("crm")
            eventually(lambda calls=calls: len(vendor.requests) > calls + 40)
            server.kill()
            server.start()
        eventually(lambda: completed(server) == 180)
        before = {tenant: billed(server, tenant) for tenant in TENANTS}
        server.kill()
        lose_the_index(server)
        server.start()
        results = asyncio.run(published_results(server))
        for tenant in TENANTS:
            own = [each for each in results if each["tenant"] == tenant]
            sums = billed(server, tenant)
            assert sums == before[tenant]
            assert sums["runs"] == 90
            assert sums["attempts"] == len({(x["run_id"], x["attempt"]) for x in own}) >= 180
            assert sums["cpu_ms"] == pytest.approx(sum(x["cpu_ms"] or 0 for x in own), abs=0.5)
            # An attempt that was killed took its count of calls with it.
            reported = [x for x in own if x["success"] or x["error"]["kind"] == "runtime"]
            seen = [each for each in vendor.requests if each.path == f"/{tenant}"]
            assert len(reported) == sums["http_calls"] <= len(seen)


def test_it_outlives_the_runs_and_goes_with_its_tenant(tmp_path):
    with StandIn() as vendor, Server(tmp_path, retention="4s") as server:
        install(server, vendor)
        for tenant in TENANTS:
            server.run(tenant, 1)
        eventually(lambda: not asyncio.run(results_kept(server)), 150)
        server.stop()
        lose_the_index(server)
        server.start()
        assert [billed(server, tenant)["attempts"] for tenant in TENANTS] == [2, 2]
        server.client.erase_tenant("acme")
        assert {each.tenant for each in server.client.usage().items} == {"globex"}
