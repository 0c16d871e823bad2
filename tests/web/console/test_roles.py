"""Walks every page and form of the console with every role."""

import re
from dataclasses import dataclass, field

import pytest

from runner.web.console.site import MENU
from tests.harness import Server
from tests.web.api.parties import ROLES, Party, all_that_is_kept, furnished
from tests.web.console.browsing import signed_in

ROUTES = {
    f"{route.method} {route.path}"
    for sections in MENU.values()
    for section in sections
    for route in section.routes
}
INSTALLATION = "/installations/{tenant}/{app}"


@dataclass
class Allow:
    roles: str
    """The initials of the roles that may use it on what is theirs."""
    names: dict = field(default_factory=dict)
    """For the path, the query or the form: the party's attributes, by parameter."""
    form: dict = field(default_factory=dict)


APP, BOTH = {"name": "app"}, {"tenant": "tenant", "app": "installed"}
SOURCE, SCHEDULED = {"tenant": "tenant", "name": "source"}, BOTH | {"app": "scheduled"}
CONNECTABLE, EVENT = BOTH | {"app": "connectable"}, {"number": "event_number"}
EXPECTED = {
    "GET /": Allow("ovdt"),
    "GET /runs": Allow("ovdt"),
    "GET /trace": Allow("ovdt", {"id": "run"}),
    "GET /runs/{id}/result": Allow("ovdt", {"id": "run"}),
    "POST /runs/{id}/replay": Allow("ot", {"id": "failed_run"}),
    "POST /runs/{id}/terminate": Allow("o", {"id": "waiting_run"}),
    "POST /replays": Allow("ot", {"tenant": "tenant"}),
    "GET /replays/{id}": Allow("ot", {"id": "replays"}),
    "POST /retries": Allow("ot", {"tenant": "tenant"}),
    "POST /runs/{id}/retry": Allow("ot", {"id": "failed_run"}),
    "GET /runs/{id}/reply": Allow(
        "od", {"id": "calling_run", "attempt": "calling_attempt"}, {"line": "0"}
    ),
    "GET /events": Allow("ovdt"),
    "GET /events/{number}": Allow("ovdt", EVENT),
    "GET /events/{number}/body": Allow("ovdt", EVENT),
    "GET /pending": Allow("ovdt"),
    "GET /pending/delayed": Allow("ovdt"),
    "GET /pending/schedules": Allow("ovdt"),
    "POST /pending/delayed/cancel": Allow("ot", {"tenant": "tenant", "event_id": "delayed_event"}),
    "POST /pending/schedules/run": Allow("ot", SCHEDULED, {"name": "in"}),
    "GET /notices": Allow("ovdt"),
    "GET /apps": Allow("ovdt"),
    "GET /apps/{name}": Allow("ovdt", APP),
    "POST /apps/{name}/rollback": Allow("od", APP, {"version": "1"}),
    "POST /apps/{name}/secrets": Allow("od", APP, {"name": "in", "value": "new"}),
    "POST /apps/{name}/secrets/remove": Allow("od", {"name": "app_with_secret"}, {"name": "in"}),
    "POST /apps/{name}/promote": Allow("od", {"name": "staged"}),
    "POST /apps/{name}/audience": Allow("od", APP, {"audience": "everyone"}),
    "POST /apps/{name}/suspend": Allow("o", APP),
    "GET /apps/{app}/install": Allow("odt", {"app": "app"}),
    "POST /apps/{app}/install": Allow("ot", {"app": "app", "tenant": "tenant"}),
    "GET /installations": Allow("ovt"),
    f"GET {INSTALLATION}": Allow("ovt", BOTH),
    f"POST {INSTALLATION}": Allow("ot", BOTH),
    f"POST {INSTALLATION}/pause": Allow("ot", BOTH, {"paused": "1"}),
    f"POST {INSTALLATION}/uninstall": Allow("ot", BOTH),
    f"POST {INSTALLATION}/accept": Allow("ot", BOTH),
    f"POST {INSTALLATION}/suspend": Allow("o", BOTH),
    f"POST {INSTALLATION}/connect": Allow("ot", CONNECTABLE, {"name": "in"}),
    f"POST {INSTALLATION}/disconnect": Allow("ot", CONNECTABLE, {"name": "in"}),
    f"POST {INSTALLATION}/invoke": Allow("ot", BOTH, {"type": "test"}),
    "GET /sources": Allow("ovt"),
    "POST /sources": Allow("ot", SOURCE, {"scheme": "bearer", "secret": "s"}),
    "POST /sources/{tenant}/{name}/rotate": Allow("ot", SOURCE, {"secret": "new"}),
    "POST /sources/{tenant}/{name}/remove": Allow("ot", SOURCE),
    "GET /sources/{tenant}/{name}": Allow("ot", SOURCE),
    "POST /sources/{tenant}/{name}": Allow("ot", SOURCE, {"scheme": "bearer"}),
    "POST /sources/{tenant}/{name}/retire": Allow("ot", SOURCE),
    "GET /playground": Allow("od"),
    "POST /playground": Allow(
        "od", EVENT | {"event_number": "event_number"}, {"code": "handler=id"}
    ),
    "GET /sandboxes": Allow("ovd"),
    "GET /sandboxes/{id}": Allow("ovd", {"id": "sandbox"}),
    "POST /sandboxes/{id}/delete": Allow("od", {"id": "sandbox"}),
    "GET /backtests": Allow("ovd"),
    "GET /backtests/{id}": Allow("ovd", {"id": "backtest"}),
    "GET /approvals": Allow("ovdt"),
    "GET /approvals/{id}": Allow("ovd", {"id": "approval"}),
    "POST /approvals/{id}": Allow("o", {"id": "approval"}, {"decision": "deny"}),
    "GET /approvals/{id}/arguments": Allow("ovd", {"id": "approval"}),
    "GET /budgets": Allow("ovt"),
    "POST /budgets": Allow("o", {"id": "tenant"}, {"limit": "1"}),
    "POST /budgets/limit": Allow("o", {"id": "budget"}, {"limit": "1"}),
    "POST /budgets/delete": Allow("o", {"id": "budget"}),
    "GET /usage": Allow("ovdt"),
    "GET /usage.csv": Allow("ovdt"),
    "GET /audit": Allow("ov"),
}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("hub")) as running:
        yield running


@pytest.fixture(scope="module")
def ours(hub):
    return furnished(Party(hub, "ours"))


@pytest.fixture(scope="module")
def theirs(hub):
    return furnished(
        Party(hub, "theirs"), "waiting_run", "app_with_secret", "replays", "calling_run"
    ).made_private()


def visit(route, session, party, query=None):
    """Opens a page, or sends a form, about what a party owns."""
    (http, proof), (method, path), allow = session, route.split(), EXPECTED[route]
    values = {name: getattr(party, attribute) for name, attribute in allow.names.items()}
    url = re.sub(r"{(\w+)}", lambda found: str(values.pop(found[1])), path)
    if method == "GET":
        return http.get(url, params=values | allow.form | (query or {}))
    return http.post(url, data=values | allow.form | {"proof": proof})


def test_every_page_has_an_expectation():
    assert set(EXPECTED) == ROUTES


@pytest.mark.parametrize("route", EXPECTED)
def test_a_role_can_do_its_own_work_and_no_other(route, hub, ours, theirs):
    for initial, role in ROLES.items():
        is_allowed = initial in EXPECTED[route].roles
        party = Party(hub, "ours") if is_allowed and route.startswith("POST") else ours
        with signed_in(hub, party.token(role)) as session:
            reply = visit(route, session, party)
        assert reply.status_code in ((200, 303) if is_allowed else (403, 404)), role
        assert initial in "ov" or "theirs" not in reply.text, role


@pytest.mark.parametrize("role", ["developer", "tenant"])
def test_nobody_sees_or_changes_what_is_not_theirs(role, hub, ours, theirs):
    before = all_that_is_kept(hub)
    with signed_in(hub, ours.token(role)) as session:
        for route, allow in EXPECTED.items():
            if allow.names:
                assert visit(route, session, theirs).status_code in (403, 404), route
                continue
            for name in ("tenant", "app"):
                reply = visit(route, session, ours, {name: theirs.mark})
                # A page may repeat what was asked for. What is theirs has more to it than that.
                shown = re.sub(rf'(value="|=){theirs.mark}\b', "", reply.text)
                assert reply.status_code in (403, 404) or "theirs" not in shown, (route, name)
    assert all_that_is_kept(hub) == before != []
