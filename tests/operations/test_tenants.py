"""Erasing a tenant."""

import pytest

from runner.client import Client
from runner.errors import NotFound, Unauthorized
from runner.store.nats import streams
from tests.harness import Server, eventually
from tests.store.direct import on_wire
from tests.worker.gate import NETWORK, Gate

CODE = """
    import httpx
    from runner.sdk import Retry, emit, state, step

    def handler(payload):
        print("seen")
        step("keep", lambda: state.increment("runs"))
        emit("reminder", {}, delay=3600)
        httpx.post(payload.iparams["url"], json={"hold": payload.event.get("hold")}, timeout=300)
        if payload.event.get("retry"):
            raise Retry(after=3600)
        return state.get("runs")
"""
MANIFEST = NETWORK + '[iparams.url]\ntype = "url"\n[limits]\ntimeout = "300s"'


def mentions(server, tenant):
    """The streams in which a message names the tenant, other than to say that it is gone."""

    async def look(wire):
        found = set()
        for stream in set((await wire.api("STREAM.NAMES"))["streams"]) - {streams.TRIMS}:
            seq = 0
            while message := await wire.first(stream, ">", seq + 1):
                seq, text = message.seq, message.subject.encode() + message.data
                if message.data and b"erase_tenant" not in text and tenant.encode() in text:
                    found.add(stream)
        return found

    return on_wire(server.nats_url, look)


def test_erasing_a_tenant_ends_its_work_and_leaves_nothing_but_spares_its_neighbour(tmp_path):
    with Server(tmp_path, partitions=1) as server, Gate() as gate:
        server.deploy("app", CODE, MANIFEST)
        waiting = {}
        for tenant in ("leaver", "stayer"):
            server.client.install(tenant, "app", {"url": gate.url})
            server.client.put_source(tenant, "github", "github", ["secret"])
            assert server.run(tenant, {"pad": "x" * 600_000}).success
            waiting[tenant] = server.run(tenant, {"retry": True}, statuses=["retrying"])
        server.run("leaver", {"hold": True}, statuses=["running"])
        gate.wait_for(5)
        token = server.http.post("/v1/tokens", json={"role": "tenant", "tenant": "leaver"}).json()
        kept = mentions(server, "stayer")
        assert len(kept) >= 10

        done = server.cli("tenant", "erase", "leaver", "--yes")
        assert done.returncode == 0, done.stderr
        assert mentions(server, "leaver") == set()
        assert mentions(server, "stayer") >= kept  # its usage may have been stored since
        assert [x.name for x in server.client.tenants().items] == ["stayer"]
        assert {x.tenant for x in server.client.runs().items} == {"stayer"}
        with pytest.raises(NotFound):
            server.client.trace(waiting["leaver"].correlation_id)
        with Client(server.url, token["token"]) as theirs, pytest.raises(Unauthorized):
            theirs.runs()
        server.client.erase_tenant("leaver")

        server.kill()
        server.start()
        route = f"/v1/runs/{waiting['stayer'].run_id}/terminate"
        eventually(lambda: server.http.post(route).is_success)
        assert server.client.runs(tenant="leaver").items == []
        server.client.install("leaver", "app", {"url": gate.url})
        assert server.run("leaver").result == 1
