"""Audiences, consent, suspensions, and what tenants and developers may do for themselves."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from runner.client import Forbidden, HookrunnerError, NotFound
from tests.harness import Server, app_files
from tests.operations.marketplace.roles import client_of
from tests.web.console.browsing import signed_in

CODE = "def handler(payload): return 1"
TELLS_ALL = """
import json, logging, traceback
def handler(payload):
    try:
        {}["total"]  # a trade secret
    except KeyError as error:
        logging.exception("It went wrong.")
        print(traceback.format_exc())
        print(json.dumps({"error": traceback.format_exc()}), [traceback.format_exc()])
        logging.error("Again.", extra={"why": traceback.format_exc()})
        raise ValueError(traceback.format_exc()) from error  # a trade secret
"""


def taking(*events):
    return f"[[on]]\nevents = {list(events)}"


@pytest.fixture(scope="module")
def asking(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("asking"), tenant_consent=True) as running:
        yield running


def refusal_of(call):
    with pytest.raises(HookrunnerError) as refusal:
        call()
    return type(refusal.value), refusal.value.message


def test_outside_its_audience_an_app_is_like_one_that_does_not_exist(server, name):
    with client_of(server, "tenant", name) as tenant:
        calls = [
            lambda: tenant.app(name),
            lambda: tenant.install(name, name),
            lambda: tenant.install(name, name, version=1),
            lambda: tenant.accept(name, name),
            lambda: tenant.compare_canary(name),
        ]
        before = [refusal_of(call) for call in calls]
        server.deploy(name, CODE)
        assert "is for a, b" in server.cli("app", "audience", name, "b, a").stdout
        assert [refusal_of(call) for call in calls] == before
        assert name not in [each.name for each in tenant.apps(limit=1000).items]
        server.client.set_audience(name, [name, "another"])
        tenant.install(name, name)
        assert tenant.app(name).audience is None
        server.client.set_audience(name, [])
        assert server.run(name).success and tenant.app(name)


def test_only_a_wider_version_waits_and_it_shows_just_what_is_new(asking, name):
    def standing():
        installation = asking.client.installation(name, name)
        return installation.version, installation.pending_permissions

    asking.setup(name, CODE, taking("a", "b"))
    asking.deploy(name, CODE, taking("a"))
    assert standing() == (2, [])
    assert asking.deploy(name, CODE, taking("a", "c")).awaiting_consent == 1
    assert standing() == (2, ["See the events c."])
    staged = asking.deploy(name, CODE + "\n# 4", taking("a", "c"), canary=99)
    assert staged.warnings[0].startswith("No installation runs this canary.")
    assert standing() == (2, ["See the events c."])
    asking.deploy(name, CODE, taking("b"))
    assert standing() == (5, [])
    asking.deploy(name, CODE, taking("d"))
    assert refusal_of(lambda: asking.client.accept(name, name, version=3))
    asking.client.install(name, name, {})
    assert standing() == (5, ["See the events d."])
    assert "Accepted: See the events d." in asking.cli("accept", name, "--tenant", name).stdout
    assert standing() == (6, [])


def test_without_the_setting_a_wider_version_arrives(server, name):
    server.setup(name, CODE, taking("a"))
    server.deploy(name, CODE, taking("a", "b"))
    assert server.run(name, type="b").version == 2


def test_no_tenant_gets_out_of_a_suspension(server, name):
    server.setup(name, CODE)
    server.cli("suspend", name, "--tenant", name, "--reason", "<b>Unpaid</b>")
    server.cli("app", "suspend", name)
    with client_of(server, "tenant", name) as tenant:
        tenant.uninstall(name, name)
        assert tenant.install(name, name).suspended.whole_app
        held = tenant.send(name, "test", {}).correlation_id
        server.cli("app", "unsuspend", name)
        assert tenant.installation(name, name).suspended.reason == "<b>Unpaid</b>"
    with signed_in(server) as (http, _):
        assert "&lt;b&gt;Unpaid" in http.get(f"/installations/{name}/{name}").text
    assert server.wait(held, ["queued"])
    server.cli("unsuspend", name, "--tenant", name)
    assert server.wait(held).runs[0].success


def test_a_tenant_sees_no_source_line_anywhere(server, name):
    server.setup(name, TELLS_ALL, "[retry]\nattempts = 1")
    run = server.run(name)
    token = server.client.create_token("tenant", tenant=name).token
    for each, is_shown in ((server.token, True), (token, False)):
        headers = {"authorization": f"Bearer {each}"}
        paths = (f"runs?app={name}", f"runs/{run.run_id}", f"traces/{run.run_id}")
        paths += (f"logs?app={name}",)
        texts = [server.http.get(f"/v1/{path}", headers=headers).text for path in paths]
        resumed = headers | {"last-event-id": "0-0"}
        with server.http.stream("GET", f"/v1/stream?app={name}", headers=resumed) as reply:
            records = (line for line in reply.iter_lines() if line.startswith("data:"))
            texts += [next(records), next(records)]
        with signed_in(server, each) as (http, _):
            texts += [http.get(f"/trace?id={run.run_id}").text]
            texts += [http.get(f"/runs/{run.run_id}/result").text]
        assert all("KeyError" in text for text in texts[:-1])
        assert ["trade secret" in text for text in texts[:-1]] == [is_shown] * 7
        assert is_shown or "trade secret" not in texts[-1]


def test_a_tenant_replays_only_failures_and_only_as_they_were(server, name):
    server.setup(name, "def handler(payload): assert payload.event", "[retry]\nattempts = 1")
    failed, completed = (server.run(name, event).run_id for event in (0, 1))
    with client_of(server, "tenant", name) as tenant:
        for call in (
            lambda: tenant.replay(completed),
            lambda: tenant.replay(failed, event="1"),
            lambda: tenant.replay_many(status="completed"),
        ):
            assert refusal_of(call)[0] is Forbidden
        assert list(tenant.replay_many(run_ids=[failed, completed]).skipped) == [completed]


def test_a_test_tenant_takes_new_events_unreviewed_but_no_other_developers_app(server, name):
    other = name[::-1]
    server.deploy(other, CODE)
    with client_of(server, "developer", name) as developer:
        own = developer.me().test_tenant
        developer.deploy(app_files(name, CODE, taking("a")))
        assert developer.deploy(app_files(name, CODE, taking("b"))).status == "awaiting_approval"
        developer.install(own, name, version=2)
        assert server.wait(developer.send(own, "b", {}).correlation_id).runs[0].version == 2
        assert refusal_of(lambda: developer.install(own, other))[0] is Forbidden
        assert refusal_of(lambda: developer.install(name, name))[0] is Forbidden
    assert refusal_of(lambda: server.client.install(name, name, version=2))[0] is NotFound


def test_an_app_can_be_private_from_its_first_moment(server, name, write_app):
    server.cli("deploy", write_app(name, CODE), "--audience", "b, a")
    assert server.client.app(name).audience == ["a", "b"]
    server.deploy(name, CODE + "\n# 2")
    assert server.client.app(name).audience == ["a", "b"]


def test_a_suspension_can_be_lifted_after_an_uninstall(server, name):
    server.setup(name, "def handler(payload): ...", '[hooks]\ninstall = "handler:handler"')
    server.client.suspend(name, name)
    server.client.uninstall(name, name)
    assert refusal_of(lambda: server.client.install(name, name))[0] is Forbidden
    assert server.cli("unsuspend", name, "--tenant", name).returncode == 0
    assert server.client.install(name, name).suspended is None


def test_nothing_is_accepted_that_was_not_shown(asking, name):
    client = asking.client
    asking.setup(name, CODE, taking("a"))
    client.install(name, name, version=1)
    asking.deploy(name, CODE, taking("*"))
    client.accept(name, name)
    client.install("late", name, version=1)
    for tenant in (name, "late"):
        following = client.install(tenant, name, version="live")
        assert (following.version, following.pending_permissions) == (1, ["See all events."])
    with signed_in(asking) as (http, proof):
        stale = {"tenant": "slow", "shown": "1", "proof": proof}
        assert 'name="shown" value="2"' in http.post(f"/apps/{name}/install", data=stale).text
    assert refusal_of(lambda: client.installation("slow", name))[0] is NotFound


def test_a_rollback_to_what_was_once_accepted_arrives_by_itself(asking, name):
    asking.setup(name, CODE, taking("a"))
    asking.deploy(name, CODE, taking("b"))
    assert asking.client.accept(name, name).version == 2
    asking.client.rollback(name)
    assert asking.client.installation(name, name).version == 1


def test_another_default_host_needs_consent(asking, name):
    manifest = '[[network]]\niparam = "url"\n[iparams.url]\ntype = "url"\ndefault = "https://{}/"'
    asking.setup(name, CODE, manifest.format("a.example"))
    asking.deploy(name, CODE, manifest.format("b.example"))
    assert asking.client.installation(name, name).pending_permissions == [
        "Send data to b.example, unless the iparam url is set."
    ]


@pytest.mark.parametrize("asks_to_follow", [False, True])
def test_a_wider_version_with_other_iparams_takes_consent_and_then_those(
    asking, name, asks_to_follow
):
    client = asking.client
    asking.setup(name, CODE, taking("a") + "\n[iparams.old]\nrequired = true", {"old": "1"})
    asking.deploy(name, CODE, taking("b") + "\n[iparams.new]\nrequired = true", force=True)
    assert refusal_of(lambda: client.install(name, name, {"new": "1"}))
    if asks_to_follow:
        client.install(name, name, version="live")
    assert "It moves once" in asking.cli("accept", name, "--tenant", name).stdout
    assert asking.run(name, type="a").success
    moved = client.install(name, name, {"new": "1"})
    assert (moved.version, moved.pinned) == (2, False)


def test_bulk_replays_at_once_replay_each_run_once(server, name):
    server.setup(name, "def handler(payload): assert False", "[retry]\nattempts = 1")
    for _ in range(2):
        server.run(name)
    server.deploy(name, CODE)
    with client_of(server, "tenant", name) as tenant, ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: tenant.replay_many(), range(4)))
    assert sum(len(each.replayed) for each in replies) == 2
