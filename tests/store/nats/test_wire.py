"""What JetStream's "not found" and its batches can and cannot be trusted for."""

import asyncio
import io
import os

import pytest

from runner.errors import Unavailable
from runner.model.events import Event
from runner.settings import Settings
from runner.store.blobs import CHUNK
from runner.store.connection import connect
from runner.store.diagnosis import diagnose
from runner.store.nats import snapshots
from runner.store.nats.streams import BODIES, RESULTS, STEPS
from runner.store.removal import Removal
from tests.store.direct import Cluster


@pytest.fixture
async def store(tmp_path):
    with Cluster(tmp_path, size=1) as nats:
        connected = await connect(Settings(data=tmp_path), nats.url)
        yield connected
        await connected.close()


@pytest.mark.parametrize("subject", ["", "hooks.results.>"])
async def test_a_probe_takes_nothing_from_a_stream_or_from_its_readers(store, subject):
    wire = store.wire
    for _ in range(5):
        await wire.append("hooks.results.acme.app.completed", b"x")
    reader = await wire.client.jetstream().pull_subscribe(subject, "reader", stream=RESULTS)
    await reader.fetch(2)
    await wire.probe(RESULTS)
    info = await reader.consumer_info()
    assert (info.num_ack_pending, info.num_pending) == (2, 3)
    assert [each.metadata.sequence.stream for each in await reader.fetch(3)] == [3, 4, 5]


async def test_a_snapshot_under_way_does_not_look_like_a_broken_stream(store):
    await store.events.bodies.put("acme.x", os.urandom(30 << 20))
    chunks = await store.wire.client.subscribe("unanswered")
    await store.wire.api(f"STREAM.SNAPSHOT.{BODIES}", {"deliver_subject": "unanswered"})
    await chunks.next_msg(30)
    assert (await diagnose(store.wire)).is_well


@pytest.mark.parametrize("dropped", [1, 3, 5])
async def test_a_gap_in_a_batch_is_an_error_to_retry_and_not_a_missing_body(store, dropped):
    body = bytes(5 * CHUNK)
    await store.events.bodies.put("acme.x", body)
    client = store.wire.client
    receive = client._process_msg

    async def lossy(sid, subject, reply, data, headers):
        if f"Nats-Sequence: {dropped}\r".encode() not in (headers or b""):
            await receive(sid, subject, reply, data, headers)

    client._process_msg = lossy
    with pytest.raises(Unavailable, match="went missing"):
        await store.events.bodies.get("acme.x")
    client._process_msg = receive
    assert await store.events.bodies.get("acme.x") == body


@pytest.mark.parametrize("stream", [STEPS, BODIES])
@pytest.mark.parametrize("lookups_find_nothing", [False, True])
async def test_what_a_waiting_event_needs_stays_when_the_cut_lands_on_a_deleted_message(
    store, monkeypatch, stream, lookups_find_nothing
):
    monkeypatch.setattr("runner.store.removal._STEPS_MARGIN", 0)
    wire = store.wire
    prefix = stream.lower().replace("_", ".")
    await wire.append(f"{prefix}.acme.old", b"x")
    await asyncio.sleep(0.01)
    await store.events.append(Event("acme", "t", "platform", "id", "c"))
    for name in ("deleted", "needed"):
        await wire.append(f"{prefix}.acme.{name}", b"x")
    await wire.purge(stream, f"{prefix}.acme.deleted")
    if lookups_find_nothing:
        monkeypatch.setattr(wire, "first_since", lambda *_: asyncio.sleep(0))
    await Removal(store, None, Settings()).of_what_no_event_needs()
    left = [message.subject.rpartition(".")[2] async for message in wire.scan(stream, ">")]
    assert left == (["old", "needed"] if lookups_find_nothing else ["needed"])


async def test_a_restore_waits_until_its_subject_is_listened_to(store, monkeypatch):
    wire = store.wire
    received = []

    async def take(chunk):
        received.append(chunk.data)
        await chunk.respond(b"" if chunk.data else b"{}")

    async def start_late(*_):
        return {"deliver_subject": "late"}

    monkeypatch.setattr(wire, "api", start_late)
    restoring = asyncio.create_task(snapshots.restore(wire, {"name": "S"}, {}, io.BytesIO(b"all")))
    await asyncio.sleep(0.1)
    await wire.subscribe("late", take)
    await restoring
    assert received == [b"all", b""]
