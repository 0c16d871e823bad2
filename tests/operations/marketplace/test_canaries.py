"""Canaries among forty tenants."""

import pytest

from runner.client import Conflict
from tests.harness import eventually
from tests.operations.marketplace.roles import until_told

WORKS = "def handler(payload):\n    assert not payload.event.get('outage')"
FAILS = "def handler(payload):\n    raise ValueError('broken')"
ONE_ATTEMPT = "[retry]\nattempts = 1"


def installed_by(server, app, count, manifest=""):
    server.deploy(app, WORKS, manifest)
    return [server.client.install(f"{app}-{number}", app).tenant for number in range(count)]


def on_version(server, app, version):
    every = server.client.installations(app=app).items
    return {each.tenant for each in every if each.version == version}


def send_to_all(server, tenants, event=None):
    for tenant in tenants:
        server.client.send(tenant, "test", event or {})


def until_there_are(server, app, count, status):
    eventually(lambda: len(server.client.runs(app=app, status=status, limit=500).items) == count)


def test_one_that_always_fails_is_rolled_back_and_every_event_completes(server, name):
    slow_retries = '[retry]\nfirst_delay = "3s"\nmax_delay = "3s"\nattempts = 100'
    tenants = installed_by(server, name, 40, slow_retries)
    server.deploy(name, FAILS, slow_retries, canary=10)
    assert len(on_version(server, name, 2)) == 4
    send_to_all(server, tenants * 2)
    until_there_are(server, name, 80, "completed")
    app = server.client.app(name)
    assert (app.version, app.canary, app.last_canary.outcome) == (1, None, "rolled_back")
    [notice] = eventually(
        lambda: [each for each in server.client.notices(app=name).items if each.tenant is None]
    )
    assert (notice.kind, notice.details["automatic"]) == ("canary_rolled_back", True)
    with pytest.raises(Conflict, match="Version 2 was rolled back"):
        server.client.promote(name)


def test_an_outage_rolls_nothing_back_but_a_fault_does_and_one_step_replays_it(server, name):
    other = name[::-1]
    sound, broken = (installed_by(server, app, 40, ONE_ATTEMPT) for app in (name, other))
    server.deploy(name, WORKS + "\n# 2", ONE_ATTEMPT, canary=10)
    send_to_all(server, sound, {"outage": True})
    until_there_are(server, name, 40, "failed")

    # The looks that end this canary are also looks at the first.
    server.deploy(other, FAILS, ONE_ATTEMPT, canary=10)
    send_to_all(server, broken)
    eventually(lambda: server.client.app(other).canary is None)
    assert server.client.app(name).canary.version == 2
    assert server.cli("replay", "--app", other, "--version", 2).returncode == 0
    until_there_are(server, other, 40, "completed")


def test_the_share_is_stable_and_has_no_pinned_installation(server, name):
    installed_by(server, name, 10)
    server.deploy(name, WORKS + "\n# 2", canary=30)
    first = on_version(server, name, 2)
    server.deploy(name, WORKS + "\n# 3", canary=30)
    assert on_version(server, name, 3) == first and len(first) == 3
    for tenant in first:
        server.client.install(tenant, name, version=1)
    server.deploy(name, WORKS + "\n# 4", canary=30)
    drawn = on_version(server, name, 4)
    assert len(drawn) == 2 and not drawn & first


def test_by_hand_and_a_later_rollback_passes_over_what_was_never_live(server, name, write_app):
    installed_by(server, name, 2)
    assert "canary for 50%" in server.cli("deploy", write_app(name, FAILS), "--canary", 50).stdout
    assert "Canary, version 2: 1 installation" in server.cli("app", "canary", name).stdout
    assert server.client.rollback(name).version == 1
    until_told(server.client, ["canary_rolled_back"], app=name)
    server.deploy(name, WORKS + "\n# 3", canary=50)
    assert "version 3 is live" in server.cli("promote", name).stdout
    assert len(on_version(server, name, 3)) == 2
    assert server.client.rollback(name).version == 1


def test_a_first_version_cannot_be_one(server, name):
    with pytest.raises(Conflict, match="no live version"):
        server.deploy(name, WORKS, canary=10)


def test_a_second_bad_one_is_rolled_back_too_and_a_late_rollback_goes_no_further(server, name):
    server.deploy(name, WORKS + "\n# 1")
    tenants = installed_by(server, name, 10, ONE_ATTEMPT)
    for number in (3, 4):
        server.deploy(name, f"{FAILS}\n# {number}", ONE_ATTEMPT, canary=20)
        send_to_all(server, tenants * 5)
        eventually(lambda: server.client.app(name).canary is None)
    with pytest.raises(Conflict, match="rolled back already"):
        server.client.rollback(name)
    assert server.client.rollback(name, version=1).version == 1
