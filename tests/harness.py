"""Real parts for tests: the service as a process, and a stand-in for the services it calls."""

import http.server
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from runner.client import Client, NotFound

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
FINAL = ("completed", "failed", "terminated")


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"the outside data ../shared/{path} is absent")
    return SHARED / path


def eventually(look, seconds=90, what=None):
    """The first true value that `look` gives."""
    deadline = time.monotonic() + seconds
    while not (value := look()):
        assert time.monotonic() < deadline, f"{what or look} did not happen within {seconds}s"
        time.sleep(0.03)
    return value


def clean_environment():
    return {k: v for k, v in os.environ.items() if not k.startswith(("HOOKRUNNER_", "OTEL_"))}


def hookrunner(*arguments, env=None, cwd=None, input=None):
    """Run the command, and give the finished process."""
    return subprocess.run(
        [sys.executable, "-m", "runner", *map(str, arguments)],
        env=clean_environment() | (env or {}),
        cwd=cwd,
        input=input,
        capture_output=True,
        text=True,
        timeout=300,
    )


class Server:
    """`hookrunner serve` in its own process. Keyword arguments are settings."""

    def __init__(self, folder, *, env=None, **settings):
        self.folder, self.data = Path(folder), Path(folder) / "data"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log_file = self.folder / "serve.log"
        settings = {"port": 0, "workers": 1, "allow_private_networks": "127.0.0.0/8"} | settings
        self.env = {f"HOOKRUNNER_{name.upper()}": str(value) for name, value in settings.items()}
        self.env |= {"HOOKRUNNER_DATA": str(self.data), **(env or {})}
        self.process = self.client = self.http = None

    def start(self):
        connection = self.data / "connection.json"
        before = connection.stat().st_mtime_ns if connection.exists() else None
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "runner", "serve"],
                env=clean_environment() | self.env,
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )

        def ready():
            assert self.process.poll() is None, self.log
            try:
                return connection.stat().st_mtime_ns != before
            except FileNotFoundError:
                return False

        try:
            eventually(ready, 120, "the service's start")
        except BaseException:
            self.kill()
            raise
        self.connection = json.loads(connection.read_text())
        self.url, self.token, self.nats_url = map(
            self.connection.get, ("api_url", "token", "nats_url")
        )
        if self.token:
            self.client = Client(self.url, self.token)
            headers = {"authorization": f"Bearer {self.token}"}
            self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60)
        return self

    def stop(self, how=signal.SIGTERM):
        for client in filter(None, (self.client, self.http)):
            client.close()
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def kill(self):
        return self.stop(signal.SIGKILL)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        return self.log_file.read_text()

    def another_api(self, folder):
        """A second API process on the same store. It is not started yet."""
        keys = (self.data / "keys").read_text().strip()
        return Server(folder, role="api", nats_url=self.nats_url, secret_keys=keys)

    def cli(self, *arguments, **options):
        return hookrunner(*arguments, env={"HOOKRUNNER_DATA": str(self.data)}, **options)

    def deploy(self, name, code, manifest="", **options):
        return self.client.deploy(app_files(name, code, manifest), **options)

    def setup(self, name, code, manifest="", iparams=None):
        """Deploy an app, and install it for a tenant of the same name."""
        self.deploy(name, code, manifest)
        self.client.install(name, name, iparams or {})

    def metric(self, name):
        """The sum of its samples."""
        lines = self.http.get("/metrics").text.splitlines()
        return sum(
            float(line.split()[-1]) for line in lines if line.startswith(f"hookrunner_{name}")
        )

    def runs_of(self, correlation_id):
        try:
            return self.client.trace(correlation_id).runs
        except NotFound:
            return []

    def wait(self, correlation_id, statuses=FINAL, count=1, seconds=90):
        """The trace, once `count` of its runs have one of these statuses."""

        def reached():
            return sum(run.status in statuses for run in self.runs_of(correlation_id)) >= count

        eventually(reached, seconds, f"{count} run(s) in {statuses}")
        return self.client.trace(correlation_id)

    def run(self, tenant, event=None, type="test", statuses=FINAL):
        """Send an event, and give its one run."""
        accepted = self.client.send(tenant, type, {} if event is None else event)

        def own():  # events that it emits share its correlation ID
            runs = self.runs_of(accepted.correlation_id)
            return [x for x in runs if x.event_id == accepted.event_id and x.status in statuses]

        [run] = eventually(own, 120, f"a run in {statuses}")
        return run


def app_files(name, code, manifest=""):
    return {
        "app.toml": f'name = "{name}"\n{textwrap.dedent(manifest)}',
        "handler.py": textwrap.dedent(code).lstrip("\n"),
    }


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: bytes


class StandIn:
    """An HTTP service on loopback. `answer(request)` gives a status, a body and perhaps headers."""

    def __init__(self, answer=lambda request: (200, {"ok": True})):
        self.answer, self.requests = answer, []
        outer = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def respond(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                headers = {name.lower(): value for name, value in self.headers.items()}
                outer.requests.append(request := Seen(self.command, self.path, headers, body))
                status, content, *extra = outer.answer(request)
                data = content if isinstance(content, bytes) else json.dumps(content).encode()
                self.send_response(status)
                given = {"Content-Type": "application/json", "Content-Length": len(data)}
                for name, value in (given | dict(*extra)).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

            def log_message(self, *_):
                pass

        class Listener(http.server.ThreadingHTTPServer):
            request_queue_size = 512

            def handle_error(self, request, address):
                if not isinstance(sys.exception(), OSError):  # a caller may hang up
                    super().handle_error(request, address)

        self._server = Listener(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
