"""What happens the second time, and when two API processes are asked at once."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from runner.client import Client, Conflict
from tests.harness import Server, eventually
from tests.store.direct import finals, results, send_many
from tests.web.console.browsing import ONE_ATTEMPT, signed_in

FAILS = "def handler(payload):\n    raise KeyError('total')"
FIXED = "def handler(payload):\n    return payload.event"
ECHO = "def handler(payload):\n    return payload.iparams"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("first")) as running:
        yield running


@pytest.fixture(scope="module")
def second(first, tmp_path_factory):
    with first.another_api(tmp_path_factory.mktemp("second")) as running:
        yield running


@pytest.fixture
def clients(first, second):
    with Client(second.url, first.token) as other:
        yield first.client, other


def at_once(work, clients):
    """What `work(client)` gives for each client, or the Conflict that it raises."""

    def attempt(client):
        try:
            return work(client)
        except Conflict as conflict:
            return conflict

    with ThreadPoolExecutor(len(clients)) as pool:
        return list(pool.map(attempt, clients))


def conflicts_among(outcomes):
    return sum(isinstance(each, Conflict) for each in outcomes)


def fail_and_fix(server, name, count):
    server.setup(name, FAILS, ONE_ATTEMPT)
    send_many(server, name, [{"number": number} for number in range(count)])
    failed = [each["run_id"] for each in finals(server, name, count)]
    server.deploy(name, FIXED)
    return failed


def replays_in(server, name):
    """How often each run was replayed. An event sent last shows that all before it have run."""
    server.run(name)
    eventually(lambda: not server.client.runs(tenant=name, status="queued").items)
    return Counter(each["replay_of"] for each in results(server, name) if each.get("replay_of"))


def test_two_operators_who_replay_200_runs_make_200_replays(first, second, name):
    failed = fail_and_fix(first, name, 200)

    def confirm(server):
        with signed_in(server, first.token) as (http, proof):
            page = http.post("/replays", data={"proof": proof, "app": name}).headers["location"]
            eventually(lambda: "Replaying:" not in http.get(page).text)

    at_once(confirm, [first, second, first, second])
    finals(first, name, 400)
    assert replays_in(first, name) == Counter(failed)


def test_two_api_callers_share_the_replays_and_say_so(first, clients, name):
    failed = fail_and_fix(first, name, 60)
    reports = at_once(lambda client: client.replay_many(run_ids=failed, once=True), clients)
    assert sum(len(each.replayed) for each in reports) == 60
    assert sum(len(each.already_replayed) for each in reports) == 60


def test_a_process_killed_half_way_leaves_the_rest_to_be_replayed_once(first, name, tmp_path):
    failed = fail_and_fix(first, name, 400)
    doomed = first.another_api(tmp_path).start()
    with ThreadPoolExecutor(1) as pool, Client(doomed.url, first.token) as client:
        pool.submit(client.replay_many, app=name)
        finals(first, name, 401)
        doomed.kill()
    first.client.replay_many(app=name)
    finals(first, name, 800)
    assert replays_in(first, name) == Counter(failed)


def test_one_run_is_replayed_once_unless_the_repeat_is_meant(first, clients, name):
    [failed] = fail_and_fix(first, name, 1)
    outcomes = at_once(lambda client: client.replay(failed, expected_replays=0), clients * 2)
    assert conflicts_among(outcomes) == 3
    [replay] = first.client.run(failed).replayed_as

    again = first.client.replay(failed, expected_replays=1).run_id
    plain = [each.run_id for each in at_once(lambda client: client.replay(failed), clients)]
    assert sorted(first.client.run(failed).replayed_as) == sorted([replay, again, *plain])
    assert len({replay, again, *plain}) == 4


def test_of_a_run_and_its_replays_only_the_latest_is_replayed_by_a_filter(first, name):
    first.setup(name, FAILS, ONE_ATTEMPT)
    twice, mended = (first.run(name).run_id for _ in range(2))
    *_, latest = (first.client.replay(id).run_id for id in (mended, twice, twice))
    finals(first, name, 5)
    first.deploy(name, FIXED)
    assert "replayed before" in first.cli("replay", mended).stderr
    finals(first, name, 6)
    assert first.client.replay_many(app=name).matched == [latest]


def test_a_bulk_replay_is_in_the_audit_log_of_each_tenant(first, name):
    first.deploy(name, FAILS, ONE_ATTEMPT)
    for tenant, count in ((f"{name}-a", 1), (f"{name}-b", 2)):
        first.client.install(tenant, name)
        for _ in range(count):
            first.run(tenant)
    first.client.replay_many(app=name)
    for tenant, count in ((f"{name}-a", 1), (f"{name}-b", 2)):
        entries = first.client.audit(tenant=tenant).items
        assert [each.details["count"] for each in entries if each.action == "replay"] == [count]


def test_of_two_changes_to_one_revision_only_one_is_made(first, clients, name):
    first.setup(name, ECHO, "[iparams.by]")
    revision = first.client.installation(name, name).revision

    def change(client):
        by = str(clients.index(client))
        return client.install(name, name, change={"by": by}, revision=revision)

    outcomes = at_once(change, clients)
    [winner] = [each for each in outcomes if not isinstance(each, Conflict)]
    assert first.run(name).result == winner.iparams

    first.client.pause(name, name)  # which is no change of what the form holds
    assert first.client.install(name, name, change={"by": None}, revision=winner.revision).paused


def test_two_first_installs_make_one(first, clients, name):
    first.deploy(name, ECHO)
    outcomes = at_once(lambda client: client.install(name, name, revision=""), clients)
    assert conflicts_among(outcomes) == 1


def test_two_new_budgets_with_one_id_make_one(clients, name):
    outcomes = at_once(lambda client: client.create_budget(name, 5, exists=False), clients)
    assert conflicts_among(outcomes) == 1


def test_two_edits_of_one_source_make_one(first, clients, name):
    revision = first.client.put_source(name, "in", "bearer", ["s"]).revision

    def edit(client):
        return client.put_source(name, "in", "bearer", None, status=200, revision=revision)

    assert conflicts_among(at_once(edit, clients)) == 1


def test_a_sign_out_ends_every_copy_of_the_cookie_in_every_process(first, second):
    with signed_in(first) as (http, _), signed_in(first) as (other_browser, _):
        cookie = http.cookies["hookrunner_session"]
        assert first.token not in cookie
        as_a_token = {"authorization": f"Bearer {cookie}"}
        assert first.http.get("/v1/runs", headers=as_a_token).status_code == 401

        def statuses():
            copy = {"cookie": f"hookrunner_session={cookie}"}
            return [
                http.get(f"{each.url}/runs", headers=copy).status_code for each in (first, second)
            ]

        assert statuses() == [200, 200]
        http.post("/sign-out", data={"proof": "from a stale tab"})
        assert statuses() == [401, 401]
        assert other_browser.get("/runs").status_code == 200
