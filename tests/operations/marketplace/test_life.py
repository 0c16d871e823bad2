"""One app's whole life, with each role's own token."""

import csv
import json

import pytest
import standardwebhooks

from runner.client import Conflict, Forbidden, NotFound
from tests.harness import Server, StandIn, app_files, eventually
from tests.operations.marketplace.roles import (
    CALLS_THE_VENDOR,
    QUICK_RETRIES,
    REACHES_THE_VENDOR,
    client_of,
    until_told,
    vendor,
)

SECRET = "whsec_" + "c2VjcmV0" * 4
ORDERS = f'[[on]]\nevents = ["order"]\n{QUICK_RETRIES}'


def test_an_apps_whole_life(tmp_path):
    with (
        StandIn(vendor) as crm,
        StandIn() as platform,
        Server(tmp_path, tenant_consent=True, notice_url=platform.url, notice_secret=SECRET) as hub,
        client_of(hub, "developer", "maker") as developer,
        client_of(hub, "tenant", "acme") as acme,
        client_of(hub, "tenant", "globex") as globex,
        client_of(hub, "tenant", "initech") as outsider,
    ):
        operator = hub.client
        customers = {"acme": acme, "globex": globex}

        def run(client, tenant):
            return hub.wait(client.send(tenant, "order", {}).correlation_id).runs[0]

        # The developer tries a draft with no help, but not one that reaches out.
        draft = developer.deploy(app_files("crm", "def handler(payload): return 1", ORDERS))
        assert draft.status == "live"
        developer.set_audience("crm", ["acme", "globex"])
        own = developer.me().test_tenant
        developer.install(own, "crm")
        tried = run(developer, own)
        assert (tried.result, developer.replay(tried.run_id).replay_of) == (1, tried.run_id)
        manifest = ORDERS + REACHES_THE_VENDOR
        real = developer.deploy(app_files("crm", CALLS_THE_VENDOR, manifest), force=True)
        assert real.status == "awaiting_approval"
        with pytest.raises(Forbidden, match="Have the operator approve it"):
            developer.install(own, "crm", {"url": crm.url}, version=real.version)

        # Review, and a private release.
        operator.approve(real.approval_id)
        developer.uninstall(own, "crm")
        assert outsider.apps().items == []
        with pytest.raises(NotFound):
            outsider.install("initech", "crm", {"url": crm.url})
        assert acme.app("crm").permissions[0] == "See the events order."
        for tenant, client in customers.items():
            client.install(tenant, "crm", {"url": crm.url})

        # A canary.
        developer.deploy(app_files("crm", CALLS_THE_VENDOR + "# 3", manifest), canary=50)
        assert {run(client, tenant).version for tenant, client in customers.items()} == {2, 3}
        compared = developer.compare_canary("crm")
        assert (compared.canary.attempts, compared.live.attempts) == (1, 1)
        developer.promote("crm")
        assert developer.app("crm").canary is None

        # A wider version, and consent.
        wider = manifest.replace('["order"]', '["order", "refund"]')
        operator.approve(developer.deploy(app_files("crm", CALLS_THE_VENDOR, wider)).approval_id)
        assert acme.installation("acme", "crm").pending_permissions == ["See the events refund."]
        until_told(acme, ["needs_consent"])
        assert acme.accept("acme", "crm", version=4).version == 4
        assert [run(client, tenant).version for tenant, client in customers.items()] == [4, 3]

        # A failure and its notice. The tenant mends it, and replays.
        acme.install("acme", "crm", set={"key": "wrong"})
        failed = [run(acme, "acme").run_id for _ in range(2)]
        until_told(acme, ["needs_consent", "failing"])
        assert "The key is refused" in acme.installation("acme", "crm").health_cause
        assert developer.app("crm").failing_installations == 1
        assert globex.app("crm").health == "ok"
        assert acme.run(failed[0]).error.message == "ValueError: The key is refused."
        assert "trade secret" not in acme.trace(failed[0]).model_dump_json()
        assert "trade secret" in developer.trace(failed[0]).model_dump_json()
        acme.install("acme", "crm", set={"key": "good"})
        assert len(acme.replay_many().replayed) == 2
        eventually(lambda: len(acme.runs(status="completed").items) == 4)
        until_told(acme, ["needs_consent", "failing", "recovered"])

        # A suspension.
        operator.suspend("acme", "crm", reason="An invoice is unpaid.")
        with pytest.raises((Conflict, Forbidden), match="An invoice is unpaid"):
            acme.resume("acme", "crm")
        held = acme.send("acme", "order", {}).correlation_id
        hub.wait(held, ["queued"])
        assert run(globex, "globex").success and hub.runs_of(held)[0].status == "queued"
        operator.unsuspend("acme", "crm")
        assert hub.wait(held).runs[0].success

        # The month's usage.
        def sums(client):
            hours = client.usage().items
            amounts = ("runs", "attempts", "http_calls")
            return [sum(getattr(hour, amount) for hour in hours) for amount in amounts]

        assert (sums(acme), sums(globex), sums(outsider)) == ([7, 9, 9], [3, 3, 3], [0, 0, 0])
        assert sums(developer) == sums(operator) == [12, 14, 12]
        rows = csv.DictReader(hub.cli("usage", "--tenant", "acme", "--csv").stdout.splitlines())
        assert sum(int(row["attempts"]) for row in rows) == 9

        # The platform has had each notice once, signed.
        told = [each.id for each in reversed(operator.notices().items)]
        eventually(lambda: len(platform.requests) >= len(told))
        assert [json.loads(each.body)["id"] for each in platform.requests] == told
        for each in platform.requests:
            standardwebhooks.Webhook(SECRET).verify(each.body, each.headers)
