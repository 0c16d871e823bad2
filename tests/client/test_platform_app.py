"""The example of the platform's side, run as its docstring says."""

import signal
import subprocess
import sys
from contextlib import contextmanager

from tests.harness import ROOT, Server, eventually
from tests.store.direct import results

HANDLER = """
def handler(payload):
    print("seen", payload.event["invoice"]["customer"])
    return {"total": payload.event["invoice"]["total"]}
"""


@contextmanager
def platform(server, output):
    command = [sys.executable, ROOT / "handlers/platform_app.py", server.data / "connection.json"]
    with output.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            yield
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0, output.read_text()


def test_it_publishes_an_event_once_and_gets_each_typed_result_and_log(tmp_path):
    output = tmp_path / "output"

    def lines(count):
        eventually(lambda: output.read_text().count("\n") >= count)
        return sorted(output.read_text().splitlines())

    with Server(tmp_path) as server:
        server.setup("acme", HANDLER)
        with platform(server, output):
            assert lines(2) == [
                "'paid-inv_1001': acme completed: {'total': 4900}",
                "'paid-inv_1001': acme logged 'seen Acme Ltd'",
            ]
        server.client.send(
            "acme", "other", {"invoice": {"customer": "B", "total": 1}}, correlation_id="b"
        )
        with platform(server, output):  # it publishes its event again, and hears what it missed
            assert lines(2) == ["'b': acme completed: {'total': 1}", "'b': acme logged 'seen B'"]
        assert len(results(server, "acme")) == 2
