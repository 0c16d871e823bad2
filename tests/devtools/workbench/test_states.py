import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from runner.client import (
    AsyncClient,
    Client,
    Conflict,
    Forbidden,
    InvalidInput,
    LimitReached,
    NotFound,
)
from tests.devtools.workbench.scripts import FINE, printed, waiting
from tests.harness import eventually


def at_once(*actions):
    """What each gave, or the error that it raised."""
    with ThreadPoolExecutor(len(actions)) as pool:
        futures = [pool.submit(action) for action in actions]
    return [future.exception() or future.result() for future in futures]


def test_a_sandbox_goes_from_ready_to_running_to_completed(client):
    created = client.create_sandbox(lang="Python", timeout="5m", task_id="t", metadata={"a": [1]})
    assert (created.status, created.timeout, created.metadata) == ("ready", 300, {"a": [1]})
    sandbox = client.sandbox(created.id)
    assert sandbox.get() == created
    assert sandbox.start().status == "running" and sandbox.is_alive()
    ended = sandbox.complete({"answer": 42})
    assert (ended.status, ended.result) == ("completed", {"answer": 42})
    assert ended.finished_at and not sandbox.is_alive()


@pytest.mark.parametrize(
    ("moves", "wrong"),
    [
        ([], ["complete"]),
        (["start"], ["start"]),
        (["start", "complete"], ["start", "complete", "fail"]),
        (["fail"], ["start", "complete", "fail"]),
        (["delete"], ["start", "complete", "fail"]),
    ],
)
def test_a_wrong_move_is_409_and_changes_nothing(bench, sandbox, moves, wrong):
    for move in moves:
        getattr(sandbox, move)()
    before = sandbox.get()
    for move in wrong:
        reply = bench.http.put(f"/v1/sandboxes/{sandbox.id}/{move}")
        assert reply.status_code == 409 and before.status in reply.json()["detail"]
    assert sandbox.get() == before


def test_of_racing_moves_one_wins(sandbox):
    for moves in ([sandbox.start] * 8, [sandbox.complete, sandbox.fail] * 4):
        [winner] = [each for each in at_once(*moves) if not isinstance(each, Conflict)]
        assert sandbox.get() == winner


def test_a_sandbox_past_its_timeout_fails_and_loses_its_files(bench, client):
    with client.sandbox(timeout=0.3) as sandbox:
        eventually(lambda: not sandbox.is_alive())
        ended = sandbox.get()
        assert ended.status == "failed" and "timeout" in ended.error
        assert ended.finished_at == ended.expires_at
        with pytest.raises(Conflict, match="timeout"):
            printed(sandbox, "pass")
        with pytest.raises(Conflict, match="files are gone"):
            sandbox.files()
        eventually(lambda: not list(bench.data.glob(f"sandboxes/*/{sandbox.id}")))


@pytest.mark.parametrize("move", ["complete", "fail", "delete"])
def test_ending_a_sandbox_stops_its_code(sandbox, move):
    lines = waiting(sandbox)
    getattr(sandbox, move)()
    error, last = lines
    assert error["kind"] == "terminated" and last == {"exit_code": 1, "timed_out": False}


def test_lists_and_stats_follow_the_states(client):
    ready, running, failed = (client.create_sandbox(task_id=task).id for task in "aab")
    client.sandbox(running).start()
    assert client.sandbox(failed).fail("gave up").error == "gave up"

    def ids(**filters):
        return {each.id for each in client.sandboxes(**filters).items}

    assert ids(status="running") == {running}
    assert ids(task_id="a") == {ready, running}
    assert ids(task_id="a", status="failed") == set()
    first = client.sandboxes(limit=2)
    assert len(first.items) == 2
    assert ids(cursor=first.next) | {x.id for x in first.items} == {ready, running, failed}
    stats = client.sandbox_stats()
    assert (stats.total, stats.active) == (3, 2)
    assert {k for k, count in stats.by_status.items() if count} == {"ready", "running", "failed"}


def test_cleanup_removes_old_finished_sandboxes_and_spares_active_ones(client):
    active, failed, deleted = (client.sandbox(client.create_sandbox().id) for _ in range(3))
    failed.fail()
    deleted.delete()
    assert client.clean_up_sandboxes() == 0
    assert client.clean_up_sandboxes(older_than=0) == 2
    assert [each.id for each in client.sandboxes().items] == [active.id]
    with pytest.raises(NotFound):
        failed.logs()


def test_the_log_keeps_the_last_thousand_lines(sandbox):
    sandbox.add_log("first")
    printed(sandbox, "for number in range(1000): print(number)")
    sandbox.add_log("last", level="ERROR")
    logs = sandbox.logs()
    assert [each.message for each in logs] == [*map(str, range(1, 1000)), "last"]
    assert [each.level for each in sandbox.logs(limit=2)] == ["info", "error"]


def test_each_token_has_a_cap_that_racing_requests_cannot_pass(bench, client):
    made = at_once(*[client.create_sandbox] * 10)
    live = [each for each in made if not isinstance(each, LimitReached)]
    assert len(live) == client.sandbox_stats().total == 6
    with bench.client.sandbox() as of_another_token:
        assert of_another_token.is_alive()
    client.sandbox(live[0].id).fail()
    assert client.create_sandbox().status == "ready"
    with pytest.raises(LimitReached, match="sandboxes_per_token"):
        client.create_sandbox()


def test_a_sandbox_is_its_makers_own(bench, sandbox, name):
    def as_role(role, **options):
        token = bench.client.create_token(role, name=f"{name}-{role}", **options).token
        return Client(bench.url, token)

    with as_role("developer") as other:
        theirs = other.sandbox(sandbox.id)
        for action in (theirs.get, theirs.logs, theirs.files, theirs.start, theirs.delete):
            with pytest.raises(NotFound):
                action()
        assert other.sandboxes().items == []
    with as_role("viewer") as viewer:
        assert viewer.sandbox(sandbox.id).is_alive()
        with pytest.raises(Forbidden):
            printed(viewer.sandbox(sandbox.id), "pass")
    with as_role("tenant", tenant=name) as tenant, pytest.raises(Forbidden):
        tenant.create_sandbox()


@pytest.mark.parametrize("id", ["sbx_" + "0" * 25, "nothing", "*", "a b"])
def test_an_unknown_id_is_404(bench, id):
    for method, path, body in [
        ("GET", "", None),
        ("DELETE", "", None),
        ("GET", "/alive", None),
        ("PUT", "/start", None),
        ("GET", "/logs", None),
        ("GET", "/files/a", None),
        ("POST", "/execute", {"code": ""}),
        ("POST", "/permissions/apply", {"constraints": {"memory": "64MiB"}}),
    ]:
        assert bench.http.request(method, f"/v1/sandboxes/{id}{path}", json=body).status_code == 404


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"lang": "ruby"}, "lang"),
        ({"timeout": 0}, "timeout"),
        ({"timeout": "2d"}, "timeout"),
        ({"metadata": []}, "metadata"),
        ({"tiemout": 5}, "tiemout"),
        ({"template": "smal"}, "template.*small"),
        ({"policy": {"network_mode": "open"}}, "policy.network_mode"),
        ({"policy": {"allowed_hosts": ["https://a.example.com/"]}}, "policy.allowed_hosts"),
        ({"policy": {"workspace": "nowhere"}}, "policy.workspace"),
        ({"policy": {"read_only_paths": ["docs"]}}, "policy.workspace"),
    ],
)
def test_an_invalid_request_names_its_field(client, options, field):
    with pytest.raises(InvalidInput, match=field):
        client.create_sandbox(**options)
    assert client.sandbox_stats().total == 0


def test_leaving_the_block_deletes_the_sandbox_even_after_an_error(bench, client):
    with pytest.raises(ZeroDivisionError), client.sandbox() as sandbox:
        sandbox.upload("a.txt", "text")
        assert list(bench.data.glob(f"sandboxes/*/{sandbox.id}/a.txt"))
        raise ZeroDivisionError
    assert sandbox.get().status == "terminated"
    eventually(lambda: not list(bench.data.glob(f"sandboxes/*/{sandbox.id}")))


async def test_the_async_client_runs_sandboxes_side_by_side_and_cleans_up(bench):
    async def echo(text):
        async with client.sandbox() as sandbox:
            await sandbox.upload("in.txt", text)
            lines = [line async for line in sandbox.execute("print(open('in.txt').read())")]
        return lines, (await sandbox.get()).status

    async with AsyncClient(bench.url, bench.token) as client:
        assert await asyncio.gather(*map(echo, "abc")) == [
            ([{"text": f"{text}\n"}, FINE], "terminated") for text in "abc"
        ]
