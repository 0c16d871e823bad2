"""A tenant and a developer, with one of everything that the API has. Each is made on first use."""

import itertools
from functools import cached_property

from tests.harness import app_files, eventually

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
_numbers = itertools.count()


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
