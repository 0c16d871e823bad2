"""The index is disposable, even while the service runs."""

import shutil

import pytest

from tests.harness import Server, eventually
from tests.store.direct import finals, send_many


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("index")) as server:
        server.setup("acme", "def handler(payload): return payload.event")
        send_many(server, "acme", range(20))
        finals(server, "acme", 20)
        server.setup("paused", "def handler(payload): pass")
        server.client.pause("paused", "paused")
        server.run("paused", statuses=["queued"])
        yield server


def overwrite(folder, filler, start):
    for file in (folder / "index.sqlite", folder / "index.sqlite-wal"):
        size = file.stat().st_size
        with file.open("r+b") as opened:
            opened.seek(start)
            opened.write(filler * (size - start))


DAMAGE = {
    "file deleted": lambda folder: (folder / "index.sqlite").unlink(),
    "folder deleted": lambda folder: shutil.rmtree(folder, ignore_errors=True),
    "overwritten": lambda folder: overwrite(folder, b"\xa5", 0),
    "zeroed": lambda folder: overwrite(folder, b"\0", 100),
    "emptied": lambda folder: [
        (folder / name).write_bytes(b"") for name in ("index.sqlite", "index.sqlite-wal")
    ],
}


def everything(server):
    paths = ("/v1/runs?since=2020-01-01T00:00:00Z", "/v1/events", "/v1/tenants")
    return [server.http.get(path).json() for path in paths]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_is_rebuilt_while_the_service_runs(used, damage):
    eventually(lambda: not used.client.overview().rebuilding)
    before = everything(used)
    assert len(before[0]["items"]) > 20
    DAMAGE[damage](used.data / "index")
    eventually(lambda: everything(used) == before)
    assert used.run("acme").success
    assert "Traceback" not in used.log


def test_a_damaged_index_is_rebuilt_at_start(used):
    before = everything(used)
    used.stop()
    (used.data / "index" / "index.sqlite").write_bytes(b"not a database" * 100)
    used.start()
    eventually(lambda: everything(used) == before)
