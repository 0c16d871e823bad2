import os
from contextlib import ExitStack

import pytest

from runner.client import Conflict, Unavailable
from runner.settings import Settings
from runner.store.nats.binary import find_or_fetch
from runner.store.nats.embedded import EmbeddedNats
from tests.devtools.workbench.scripts import printed, waiting
from tests.harness import Server


@pytest.fixture
async def nats_url(tmp_path):
    settings, lock = Settings(data=tmp_path), os.open(tmp_path, os.O_RDONLY)
    nats = EmbeddedNats(find_or_fetch(settings), settings, lock)
    await nats.start()
    yield nats.url()
    await nats.stop()
    os.close(lock)


@pytest.fixture
def start(nats_url, tmp_path):
    with ExitStack() as stack:

        def start(name, role):
            keys = {"secret_keys": "k" * 32, "operator_token": "t" * 32}
            server = Server(
                tmp_path / name, role=role, nats_url=nats_url, sandboxes_per_token=2, **keys
            )
            return stack.enter_context(server)

        yield start


def test_any_api_process_serves_a_sandbox_which_fails_if_its_worker_is_killed(start):
    one, other = start("one", "api").client, start("other", "api").client
    with pytest.raises(Unavailable, match="No worker"):
        one.create_sandbox()
    worker = start("worker", "worker")
    finished, idle = (one.sandbox(one.create_sandbox().id) for _ in range(2))
    finished.fail()
    busy = other.sandbox(one.create_sandbox().id)
    one.sandbox(busy.id).upload("in.txt", "through one")
    assert printed(busy, "print(open('in.txt').read())") == "through one"
    assert list(worker.data.glob(f"sandboxes/*/{busy.id}/in.txt"))
    lines = waiting(busy)

    worker.kill()
    error, last = lines
    assert "worker" in error["error"] and last == {"exit_code": 1, "timed_out": False}
    assert busy.get().status == "failed" and "worker" in busy.get().error
    assert busy.logs()[0].message == "through one"
    for sandbox in (busy, finished):
        with pytest.raises(Conflict, match="files are gone"):
            sandbox.files()

    worker.start()
    assert list(worker.data.glob("sandboxes/*/*")) == []
    for _ in range(2):  # the lost ones no longer count towards the cap, though nobody has looked
        assert printed(one.sandbox(one.create_sandbox().id), "print('new')") == "new"
    assert not idle.is_alive()
