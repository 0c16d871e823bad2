"""What another release has stored, on a real server."""

import json

import pytest

from runner.client import NotFound, Unavailable
from runner.errors import SetupError
from runner.operations.access import token_key
from runner.settings import Settings
from runner.store import formats
from runner.store.collections import BUDGETS
from runner.store.connection import connect
from runner.store.nats import streams
from tests.harness import Server, eventually
from tests.store.direct import Cluster, on_wire, results, stored

HANDLER = "def handler(payload): return 1"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("formats")) as running:
        yield running


def rewrite(server, key, change=lambda record: None):
    """Change a record of the catalog as a later release might. Gives the record."""

    async def work(wire):
        subject = f"hookrunner.catalog.{key}"
        record = json.loads((await wire.last(streams.CATALOG, subject)).data)
        change(record)
        await wire.append(subject, json.dumps(record).encode())
        await wire.tell("hookrunner.notices.catalog")
        await wire.flush()
        return record

    return on_wire(server.nats_url, work)


def test_an_unknown_key_of_a_manifest_stops_only_that_version(server, name):
    other = f"{name}-b"
    server.setup(other, HANDLER)
    server.setup(name, HANDLER)
    server.deploy(name, HANDLER)
    rewrite(server, f"version.{name}.2", lambda x: x["manifest"]["limits"].update(threads=2))
    server.stop()
    server.start()

    held = server.client.send(name, "test", {})
    assert server.run(other).success
    eventually(lambda: server.runs_of(held.correlation_id))
    assert (results(server, name), "cannot read limits.threads" in server.log) == ([], True)
    listed = next(
        each for each in server.http.get("/v1/apps").json()["items"] if each["name"] == name
    )
    assert (
        "threads" in listed["manifest"]["limits"],
        listed["whole_manifest"]["limits"]["threads"],
    ) == (False, 2)
    for refused in (
        lambda: server.client.install(other, name),
        lambda: server.client.rollback(name, version=2),
        lambda: server.client.start_backtest({f"{name}.py": HANDLER}, runs=1),
    ):
        with pytest.raises(Unavailable, match=r"limits\.threads"):
            refused()

    server.client.rollback(name)
    [run] = server.wait(held.correlation_id).runs
    assert (run.status, run.attempt, run.version) == ("completed", 1, 1)


def test_a_rewrite_keeps_the_keys_that_it_does_not_know_and_no_reply_shows_them(server, name):
    server.setup(name, HANDLER)
    server.client.put_source(name, "shop", "bearer", ["a-first-secret"])
    rewrite(server, f"installation.{name}.{name}", lambda x: x.update(suspended="unpaid"))
    rewrite(server, f"source.{name}.shop", lambda x: x["options"].update(status=204))
    paused = server.client.pause(name, name)
    server.client.rotate_source(name, "shop", "a-second-secret")
    server.client.rotate_key()
    installation = rewrite(server, f"installation.{name}.{name}")
    assert (installation["paused"], installation["suspended"]) == (True, "unpaid")
    assert rewrite(server, f"source.{name}.shop")["options"]["status"] == 204
    assert "unpaid" not in paused.model_dump_json()


def test_a_source_that_cannot_be_read_asks_its_sender_to_try_again(server, name):
    server.client.put_source(name, "shop", "hmac", ["a-secret"], header="x-signature")
    rewrite(server, f"source.{name}.shop", lambda x: x["options"].update(hash="sha3"))
    assert server.http.post(f"/hooks/{name}/shop", json={}).status_code == 503
    with pytest.raises(NotFound):
        server.client.rotate_source(name, "shop", "another")


def test_records_that_cannot_be_read_are_still_encrypted_again_and_erased(server, name):
    token = server.client.create_token("tenant", tenant=name).token
    server.client.put_source(name, "shop", "bearer", ["a-secret"])
    rewrite(server, f"token.all.{token_key(token)}", lambda x: x.update(role="auditor"))
    rewrite(server, f"source.{name}.shop", lambda x: x["options"].update(hash="sha3"))
    key_id = server.client.rotate_key().key_id
    assert rewrite(server, f"source.{name}.shop")["sealed"].startswith(key_id)
    server.client.erase_tenant(name)
    assert [each for each in stored(server, streams.CATALOG) if name.encode() in each.data] == []


async def test_a_new_format_migrates_old_records_and_shuts_the_old_release_out(
    tmp_path, monkeypatch
):
    def in_cents(budget):
        return budget | {"limit": str(int(budget["limit"]) * 100)}

    with Cluster(tmp_path, size=1) as nats:
        old = await connect(Settings(data=tmp_path), nats.url)
        await old.table(BUDGETS).put("b", {"format": 1, "id": "b", "serial": "s", "limit": "5"})
        await old.close()
        with monkeypatch.context() as later:
            later.setattr(formats, "FORMAT", 3)
            later.setattr(streams, "FORMAT", 3)
            later.setattr(formats, "MIGRATIONS", {2: {"budgets": in_cents}, 3: {"apps": None}})
            new = await connect(Settings(data=tmp_path), nats.url)
            for _ in range(2):  # the second time, it reads what it has written
                budget = await new.table(BUDGETS).update("b", lambda each: each.model_copy())
                assert (budget.format, budget.limit) == (3, 500)
            await new.close()
        with pytest.raises(SetupError, match="later release"):
            await connect(Settings(data=tmp_path), nats.url)
