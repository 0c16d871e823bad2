"""A tenant and a developer, with one of everything that the API has. Each is made on first use."""

import itertools
from functools import cached_property

from runner.model.times import stamp
from tests.harness import StandIn, app_files, eventually
from tests.web.console.browsing import signed_in

CODE = """
def handler(payload):
    print(payload.event)
    return payload.event
"""
EMITS = """
from runner.sdk import emit, sleep
def handler(payload):
    emit("later", delay="1d")
    sleep("a day", "1d")
"""
SCHEDULE = """
[[schedule]]
name = "in"
cron = "0 0 1 1 *"
"""
CONNECTION = """
[connections.in]
authorize_url = "https://login.example.com/"
token_url = "https://login.example.com/"
client_id = "abc"
"""
FAILS = """
from runner.sdk import Fail
def handler(payload):
    raise Fail("on purpose")
"""
CALLS = """
import requests
def handler(payload):
    requests.get(payload.event["url"])
"""
ROLES = {"o": "operator", "v": "viewer", "d": "developer", "t": "tenant"}
LISTS = "apps backtests installations sources events runs tokens audit approvals budgets sandboxes"
LISTS += " delayed waits"
_numbers = itertools.count()


def furnished(party, *more):
    names = "trace source secret connectable delayed_event failed_run staged backtest token_id"
    for name in (*names.split(), "approval", "budget", "sandbox", *more):
        getattr(party, name)
    return party


def all_that_is_kept(server):
    """Of the party whose mark is `theirs`, but for its health, which turns by itself."""
    lists = (server.http.get(f"/v1/{name}?limit=1000").json() for name in LISTS.split())
    items = (item for page in lists for item in page["items"] if "theirs" in str(item))
    return [
        {key: item[key] for key in item if not key.startswith(("health", "failing"))}
        for item in items
    ]


class Party:
    """All that it owns has `mark` in its name or its content."""

    def __init__(self, server, mark):
        self.server, self.mark = server, f"{mark}{next(_numbers)}"
        self.tenant = self.mark
        self.files = app_files(self.mark, CODE)
        self._tokens = {"operator": server.token}

    def token(self, role):
        if role not in self._tokens:
            tenant = self.tenant if role == "tenant" else None
            made = self.server.client.create_token(role, name=self.mark, tenant=tenant)
            self._tokens[role] = made.token
        return self._tokens[role]

    def do(self, role, method, path, **request):
        headers = {"authorization": f"Bearer {self.token(role)}"}
        response = self.server.http.request(method, f"/v1{path}", headers=headers, **request)
        assert response.is_success, response.text
        return response.json()

    @cached_property
    def app(self):
        for _ in range(2):
            self.do("developer", "POST", "/apps", json={"files": self.files})
        return self.mark

    @cached_property
    def installed(self):
        return self.server.client.install(self.tenant, self.app).app

    @cached_property
    def secret(self):
        return self.server.client.set_secret(self.app, "in", self.mark).name

    @property
    def app_with_secret(self):
        return self.secret and self.app

    def made_private(self):
        """Otherwise every tenant may see its apps."""
        for app in self.do("developer", "GET", "/apps")["items"]:
            self.server.client.set_audience(app["name"], [self.tenant])
        return self

    @cached_property
    def staged(self):
        name = f"{self.mark}-staged"
        for canary in (None, 10):
            self.do(
                "developer",
                "POST",
                "/apps",
                json={"files": app_files(name, CODE), "canary": canary},
            )
        return name

    @cached_property
    def failed_run(self):
        name = f"{self.mark}-failing"
        files = app_files(name, FAILS, '[[on]]\nevents = ["fail"]')
        self.do("developer", "POST", "/apps", json={"files": files})
        self.server.client.install(self.tenant, name)
        return self.server.run(self.tenant, type="fail", statuses=["failed"]).run_id

    @cached_property
    def replays(self):
        """The ID of the progress page of a replay that its tenant asked for."""
        with signed_in(self.server, self.token("tenant")) as (http, proof):
            reply = http.post("/replays", data={"proof": proof, "app": "none"})
        return reply.headers["location"].removeprefix("/replays/")

    @cached_property
    def calling_run(self):
        name = f"{self.mark}-calling"
        self.do("developer", "POST", "/apps", json={"files": app_files(name, CODE)})
        self.server.deploy(
            name, CALLS, '[[on]]\nevents = ["call"]\n[[network]]\nhost = "127.0.0.1"'
        )
        self.server.client.install(self.tenant, name)
        with StandIn() as service:
            event = self.server.client.invoke(self.tenant, name, "call", {"url": service.url})
        return event.run_id

    @property
    def calling_attempt(self):
        return stamp(self.server.client.run(self.calling_run).started_at.timestamp())

    def _another_app(self, name, manifest):
        self.do("developer", "POST", "/apps", json={"files": app_files(name, CODE)})
        self.server.deploy(name, EMITS, manifest)
        return self.server.client.install(self.tenant, name).app

    @cached_property
    def scheduled(self):
        return self._another_app(f"{self.mark}-scheduled", SCHEDULE)

    @cached_property
    def connectable(self):
        return self._another_app(f"{self.mark}-connectable", SCHEDULE + CONNECTION)

    @cached_property
    def delayed_event(self):
        started = self.server.client.run_schedule(self.tenant, self.scheduled, "in")
        self.server.wait(started.correlation_id, statuses=["waiting"])
        return self.server.client.delayed_events(tenant=self.tenant).items[0].event_id

    @cached_property
    def source(self):
        source = self.server.client.put_source(self.tenant, "in", "bearer", ["s"])
        self.server.http.post(source.url)
        return source.name

    def send(self, **options):
        assert self.installed
        return self.server.client.send(self.tenant, self.mark, {"of": self.mark}, **options)

    @cached_property
    def trace(self):
        return self.server.wait(self.send().correlation_id)

    @property
    def run(self):
        return self.trace.runs[0].run_id

    @property
    def event_number(self):
        return self.trace.events[0].number

    @cached_property
    def waiting_run(self):
        self.server.client.pause(self.tenant, self.installed)
        sent = self.send()
        return eventually(lambda: self.server.runs_of(sent.correlation_id))[0].run_id

    @cached_property
    def backtest(self):
        assert self.app
        id = self.do("developer", "POST", "/backtests", json={"files": self.files, "runs": 1})["id"]
        eventually(lambda: self.server.client.backtest(id).status != "running")
        return id

    @cached_property
    def approval(self):
        files = app_files(self.app, CODE, '[[network]]\nhost = "api.example.com"')
        return self.do("developer", "POST", "/apps", json={"files": files})["approval_id"]

    @cached_property
    def budget(self):
        self.do("operator", "PUT", f"/budgets/{self.mark}", json={"limit": 9, "tenant": self.mark})
        return self.mark

    @cached_property
    def token_id(self):
        return self.server.client.create_token("viewer", name=self.mark).id

    @cached_property
    def sandbox(self):
        id = self.do("developer", "POST", "/sandboxes", json={"task_id": self.mark})["id"]
        self.do("developer", "PUT", f"/sandboxes/{id}/files/a.txt", content=self.mark)
        return id

    @cached_property
    def started_sandbox(self):
        return self.do("developer", "PUT", f"/sandboxes/{self.sandbox}/start")["id"]
