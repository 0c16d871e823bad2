"""The tenants, their apps, and the numbered events that they are sent."""

import json
from typing import NamedTuple

from tests.harness import Server

TENANTS = [f"tenant{number}" for number in range(16)]
KEYS = 10
ROUND = len(TENANTS) * KEYS
"""This many events in a row reach each key of each tenant once."""
SOURCE_SECRET = "a secret for the fault runs"
ORDERED = "ordered"
PLAIN = "plain"
STEP = "step"
PROBE = "probe"
"""An app and a type of event, with which to see that work goes on whatever the backlog."""
UNSET = -1
"""What a handler finds under a state key that is not there."""

_RETRY = '[retry]\nattempts = 20\nfirst_delay = "100ms"\nmax_delay = "1s"\n'
_SUBSCRIPTIONS = {
    ORDERED: f'[[on]]\nevents = "{STEP}"\norder_by = "key"\n',
    PLAIN: f'[[on]]\nevents = "{STEP}"\n',
    PROBE: f'[[on]]\nevents = "{PROBE}"\n',
}
_STEP_HANDLER = """
from runner.sdk import state

def handler(payload):
    event = payload.event
    if int(event["key"]) >= {busy_keys}:
        return dict(id=event["id"])
    if event["fails"] and payload.meta["attempt"] == 1:
        print("failing", event["id"])
        raise RuntimeError("not this time")
    name = "{app}/" + event["key"]
    before = state.get(name, {unset})
    state.set(name, event["place"])
    return dict(id=event["id"], before=before)
"""
_PROBE_HANDLER = "def handler(payload): return payload.event"


class Sent(NamedTuple):
    """An event, as its sender knows it."""

    tenant: str
    type: str
    id: str

    @property
    def apps(self) -> list[str]:
        return [PROBE] if self.type == PROBE else step_apps(self.tenant)

    @property
    def body(self) -> bytes:
        if self.type == PROBE:
            return json.dumps({"id": self.id}).encode()
        key = key_of(self.id)
        place = place_of(self.id)
        fails = (int(key) + place + TENANTS.index(self.tenant)) % 10 == 0
        return json.dumps({"id": self.id, "key": key, "place": place, "fails": fails}).encode()


def step(number: int) -> Sent:
    """Events go to the tenants in turn, and within a tenant to its keys in turn."""
    count, tenant = divmod(number, len(TENANTS))
    place, key = divmod(count, KEYS)
    return Sent(TENANTS[tenant], STEP, f"{key}-{place}")


def key_of(event_id: str) -> str:
    return event_id.partition("-")[0]


def place_of(event_id: str) -> int:
    return int(event_id.partition("-")[2])


def step_apps(tenant: str) -> list[str]:
    return [ORDERED, PLAIN] if tenant in TENANTS[:4] else [ORDERED]


def step_installations() -> list[tuple[str, str]]:
    return [(tenant, app) for tenant in TENANTS for app in step_apps(tenant)]


def set_up(server: Server, busy_keys: int = KEYS) -> None:
    """Only the runs of each tenant's first `busy_keys` keys use state and sometimes fail."""
    for app, subscription in _SUBSCRIPTIONS.items():
        handler = _PROBE_HANDLER if app == PROBE else _STEP_HANDLER
        code = handler.format(app=app, unset=UNSET, busy_keys=busy_keys)
        server.deploy(app, code, subscription + _RETRY)
    for tenant in TENANTS:
        server.client.put_source(tenant, "github", "github", [SOURCE_SECRET])
        for app in [*step_apps(tenant), PROBE]:
            server.client.install(tenant, app)
