"""What the credentials that a platform gets can reach."""

import asyncio
import json

import pytest

from runner.store.nats.streams import CATALOG, EVENTS, RESULTS
from tests.store.direct import connected

INTERNAL = [
    "hookrunner.events.acme.x",
    "hookrunner.state.acme.x",
    "hooks.results.acme.app.completed",
    "hooks.logs.acme.app",
    f"$JS.API.STREAM.INFO.{CATALOG}",
    f"$JS.API.DIRECT.GET.{EVENTS}",
    f"$JS.API.CONSUMER.LIST.{EVENTS}",
    f"$JS.API.CONSUMER.DURABLE.CREATE.{EVENTS}.{RESULTS}",
    f"$JS.API.STREAM.UPDATE.{RESULTS}",
]


async def refusals(url, publish, subscribe):
    """The subjects that the server said no to."""
    errors = []

    async def note(error):
        errors.append(str(error))

    async with connected(url, error_cb=note) as client:
        for subject in publish:
            await client.publish(subject)
        for subject in subscribe:
            await client.subscribe(subject)
        await client.flush(30)
        await client.flush(30)
    return [x for x in [*publish, *subscribe] if any(f'"{x.lower()}"' in e for e in errors)]


@pytest.mark.parametrize(
    ("user", "publish", "subscribe"),
    [("publisher", [], ["hooks.results.>"]), ("reader", ["hooks.events.acme.x"], [])],
)
async def test_a_platforms_credentials_reach_nothing_internal(server, user, publish, subscribe):
    publish = INTERNAL + publish
    subscribe = [">", "hookrunner.>", "_HOOKRUNNER.>", "hooks.events.>", *subscribe]
    url = server.connection[f"nats_{user}_url"]
    assert await refusals(url, publish, subscribe) == publish + subscribe


async def test_a_publisher_and_a_reader_can_do_their_jobs(server, name):
    server.setup(name, "def handler(payload):\n    print('seen')\n    return payload.event")
    async with connected(server.connection["nats_publisher_url"]) as publisher:
        await publisher.jetstream(timeout=30).publish(f"hooks.events.{name}.test", b"7")
    async with connected(server.connection["nats_reader_url"]) as reader:
        jetstream = reader.jetstream(timeout=30)
        pulled = await jetstream.pull_subscribe(f"hooks.results.{name}.>", durable=name)
        [result] = await pulled.fetch(1, timeout=60)
        await result.ack_sync(30)
        logs = await (await jetstream.subscribe(f"hooks.logs.{name}.*")).next_msg(60)
    assert json.loads(result.data)["result"] == 7
    assert json.loads(logs.data)["entries"][0]["message"] == "seen"


async def test_nobody_connects_without_credentials(server):
    host, port = server.nats_url.rpartition("@")[2].split(":")
    reader, writer = await asyncio.open_connection(host, port)
    writer.write(b"CONNECT {}\r\nPING\r\n")
    assert b"Authorization Violation" in await reader.read()
    writer.close()
    await writer.wait_closed()
