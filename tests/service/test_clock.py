"""The whole service, with real sandboxes and a real server, on a clock that jumps."""

import asyncio

from runner.client import AsyncClient
from runner.service.run import Service
from runner.settings import Settings
from tests.clocks import DAY, MovableClock
from tests.harness import app_files

HANDLER = """
from runner.sdk import Retry, policy, state

def handler(payload):
    if payload.meta.attempt == 1:
        state.set("brief", 1, ttl=86400)
        state.set("lasting", 2, ttl=30 * 86400)
        raise Retry(after=3 * 86400)
    print(state.get("brief"), state.get("lasting"))
    policy.check_and_enforce("billing", amount=1)
"""
RULES = '[[rule]]\nname = "ask"\naction = "billing"\neffect = "require_approval"'


async def test_a_retry_a_ttl_and_an_approval_follow_the_clock(tmp_path):
    async def reach(status):
        async with asyncio.timeout(90):
            while [run.status for run in (await client.runs()).items] != [status]:
                await asyncio.sleep(0.05)
        return await client.trace(sent.correlation_id)

    clock = MovableClock()
    async with (
        Service(Settings(data=tmp_path, port=0, workers=1), clock=clock) as service,
        AsyncClient(service.connection["api_url"], service.connection["token"]) as client,
    ):
        await client.put_rules(RULES)
        await client.deploy(app_files("app", HANDLER))
        await client.install("acme", "app")
        sent = await client.send("acme", "test", {})
        await reach("retrying")
        clock.jump(3 * DAY)
        assert (await reach("awaiting_approval")).logs[0].entries[0].message == "None 2"
        clock.jump(3 * DAY)
        assert "expired" in (await reach("failed")).runs[0].error.message
