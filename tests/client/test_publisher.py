import nats
import pytest

from runner.client import InvalidInput, Publisher, TooLarge, Unavailable


@pytest.fixture
async def connection(server):
    connection = await nats.connect(server.connection["nats_publisher_url"], connect_timeout=30)
    yield connection
    await connection.close()


async def test_a_published_event_runs_once_in_each_tenant(server, connection, name):
    server.setup(name, "def handler(payload):\n    return payload.event\n")
    server.client.install(f"{name}-2", name)
    publisher = Publisher(connection)
    traceparent = f"00-{'c' * 32}-{'d' * 16}-01"
    sent = [
        await publisher.publish(tenant, "größe/a.b", [1], event_id="1", traceparent=traceparent)
        for tenant in (name, f"{name}-2", name)
    ]
    assert [each.duplicate for each in sent] == [False, False, True]
    assert server.client.send(name, "by-http", {}, event_id="1").duplicate
    for each in sent[:2]:
        [run] = server.wait(each.correlation_id).runs
        assert (run.event_type, run.event_id, run.result) == ("größe/a.b", "1", [1])
        assert (run.source, run.trace_id) == ("platform", "c" * 32)


@pytest.mark.parametrize(
    "change",
    [
        *({"type": each} for each in ("a b", "*", "a.>", "a..b", "", "a\n", "x" * 513)),
        {"tenant": "a.b"},
        {"event_id": "1\r\ncorrelation_id: 2"},
        {"correlation_id": "x" * 513},
    ],
    ids=lambda change: str(change)[:30],
)
async def test_what_nats_cannot_carry_is_refused(connection, name, change):
    with pytest.raises(InvalidInput):
        await Publisher(connection).publish(**{"tenant": name, "type": "a", "event": {}} | change)


async def test_an_event_too_large_for_nats_is_refused_and_the_connection_lives(connection, name):
    publisher = Publisher(connection)
    with pytest.raises(TooLarge, match="by HTTP"):
        await publisher.publish(name, "a", b" " * (connection.max_payload - 1))
    assert not (await publisher.publish(name, "a", b" " * 1_000_000)).duplicate


async def test_a_closed_connection_is_unavailable(connection, name):
    await connection.close()
    with pytest.raises(Unavailable, match="same event_id"):
        await Publisher(connection).publish(name, "a", {})
