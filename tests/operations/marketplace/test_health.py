"""Health, holds, and the notices about them."""

import asyncio
import json

import nats
import pytest

from tests.harness import Server, StandIn, eventually, hookrunner
from tests.operations.marketplace.roles import (
    CALLS_THE_VENDOR,
    REACHES_THE_VENDOR,
    kinds_told,
    until_told,
    vendor,
)

MANIFEST = REACHES_THE_VENDOR + '[retry]\nattempts = 4\nfirst_delay = "50ms"\nmax_delay = "50ms"'
SECRET = "whsec_" + "c2VjcmV0" * 4


@pytest.fixture(scope="module")
def holding(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("holding"), hold_after_failures=3) as running:
        yield running


def put_on_hold(server, name, crm):
    crm.answer = lambda _: (503, {})
    server.setup(name, CALLS_THE_VENDOR, MANIFEST, {"url": crm.url})
    first = server.client.send(name, "test", {}).correlation_id
    eventually(lambda: server.client.installation(name, name).on_hold)
    return first


def test_a_hold_uses_no_attempts_and_a_probe_ends_it(holding, name, stand_in):
    first = put_on_hold(holding, name, stand_in)
    later = [holding.client.send(name, "test", {}).correlation_id for _ in range(10)]
    [probe] = eventually(lambda: holding.client.runs(tenant=name, status="waiting").items)
    assert probe.waiting_for.kind == "hold"
    assert len(stand_in.requests) < 3 + len(later)
    stand_in.answer = vendor
    ends = [holding.wait(each).runs[0] for each in (first, *later)]
    assert [(run.status, run.attempt) for run in ends] == [("completed", 4)] + [
        ("completed", 1)
    ] * 10
    until_told(holding.client, ["failing", "recovered"], tenant=name)


def test_a_hold_outlasts_a_restart_and_a_resume_ends_it(holding, name, stand_in):
    first = put_on_hold(holding, name, stand_in)
    until_told(holding.client, ["failing"], tenant=name)
    holding.kill()
    holding.start()
    assert holding.client.installation(name, name).on_hold
    assert not holding.client.resume(name, name).on_hold
    assert holding.wait(first).runs[0].status == "failed"
    assert kinds_told(holding.client, tenant=name) == ["failing"]


def test_a_missing_connection_is_told_on_nats(server, name):
    manifest = """
        [connections.crm]
        authorize_url = "https://login.example.com/"
        token_url = "https://login.example.com/"
        client_id = "abc"
    """
    server.setup(name, "def handler(payload): ...", manifest)

    async def first_notice():
        connection = await nats.connect(server.connection["nats_reader_url"])
        subject = f"hooks.notices.{name}.>"
        feed = await connection.jetstream().subscribe(subject, ordered_consumer=True)
        message = await feed.next_msg(60)
        await connection.close()
        return message

    message = asyncio.run(first_notice())
    assert message.subject == f"hooks.notices.{name}.{name}.needs_connection"
    assert json.loads(message.data)["details"] == {"connections": ["crm"]}


def test_a_notice_is_posted_until_it_is_taken_even_across_a_crash(tmp_path):
    with (
        StandIn(lambda _: (503, {})) as platform,
        Server(
            tmp_path,
            notice_url=f"{platform.url}/private",
            notice_secret=SECRET,
            tenant_quota="1MiB",
        ) as server,
    ):
        server.setup("acme", "def handler(payload): ...")
        server.client.pause("acme", "acme")
        for _ in range(8):
            server.client.send("acme", "test", "x" * 100_000)
        eventually(lambda: len(platform.requests) >= 2)
        server.kill()
        platform.answer = lambda _: (200, {})
        refused = len(platform.requests)
        server.start()
        eventually(lambda: len(platform.requests) > refused)
        assert len({each.headers["webhook-id"] for each in platform.requests}) == 1
        assert kinds_told(server.client) == ["near_quota"]
        assert "/private" not in server.log and SECRET not in server.log


def test_a_notice_url_needs_a_secret(tmp_path):
    env = {"HOOKRUNNER_NOTICE_URL": "http://127.0.0.1:1", "HOOKRUNNER_PORT": "0"}
    ended = hookrunner("serve", env=env, cwd=tmp_path)
    assert ended.returncode and "notice_secret" in ended.stderr


def test_a_hold_does_not_keep_a_small_canary_from_being_judged(holding, name):
    once = "[retry]\nattempts = 1"
    holding.deploy(name, "def handler(payload): ...", once)
    tenants = [holding.client.install(f"{name}-{number}", name).tenant for number in range(2)]
    holding.deploy(name, "def handler(payload): assert False", once, canary=50)
    for tenant in tenants * 10:
        holding.run(tenant)
    eventually(lambda: holding.client.app(name).canary is None)
