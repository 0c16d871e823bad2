"""Writes a small data folder with one of everything. `python -m tests.promises.stored` saves it.

It also writes one with work that waits. Run this once for each new format version, and never again
for an old one.
"""

import tarfile
import tempfile
from pathlib import Path

from runner.model.base import FORMAT
from tests.harness import Server, eventually

FOLDER = Path(__file__).parent / "stores"
SETTINGS = {
    "operator_token": "the-operator-token-of-the-kept-store",
    "retention": "36500d",
    "approval_expiry": "36500d",
}
API_KEY, SOURCE_SECRET = "a-key-kept-for-the-test", "a-secret-kept-for-the-test"
LARGE = 600_000
MANIFEST = """
[[on]]
events = ["*"]
order_by = "key"

[iparams.api_key]
type = "secret"
required = true
"""
HANDLER = """
from runner.sdk import Fail, policy, state, step

def handler(payload):
    kind = payload.meta.type
    seen = step("count", lambda: state.increment("seen"))
    print("handling", kind)
    if kind == "first":
        state.set("token", "a-refreshed-token", secret=True)
    if kind == "fails":
        raise Fail("no")
    if kind == "refund":
        policy.check_and_enforce("billing", amount=500)
    return {
        "seen": seen,
        "key": len(payload.iparams["api_key"]),
        "token": len(state.get("token")),
        "size": len(payload.body),
    }
"""
RULES = """
[[rule]]
name = "refunds"
action = "billing"
effect = "require_approval"
"""


def fill(server):
    client = server.client
    for _ in range(2):
        server.deploy("ledger", HANDLER, MANIFEST)
    client.install("acme", "ledger", {"api_key": API_KEY})
    client.put_source("acme", "shop", "bearer", [SOURCE_SECRET])
    client.create_token("viewer", name="auditor")
    client.put_rules(RULES)
    client.create_budget("acme", "5.00", tenant="acme")
    client.spend("acme", "1.25", key="first")
    for kind, status in (("first", "completed"), ("fails", "failed")):
        client.send("acme", kind, {}, event_id=kind, correlation_id=kind)
        server.wait(kind, [status])
    client.send("acme", "refund", {"key": 1}, correlation_id="refund")
    server.wait("refund", ["awaiting_approval"])
    client.send("acme", "large", {"key": 1, "text": "x" * LARGE}, correlation_id="behind")
    eventually(lambda: server.runs_of("behind"))


WAITING_HANDLER = """
from runner.sdk import Retry, emit, policy, step

def handler(payload):
    kind = payload.meta.type
    first = step("first", lambda: payload.meta.attempt)
    if kind == "retry" and payload.meta.attempt == 1:
        raise Retry(after=30)
    if kind == "refund":
        policy.check_and_enforce("billing", amount=500)
    if kind == "remind":
        emit("reminder", "from before", delay=30)
    return [first, payload.event]
"""


def fill_with_waiting_work(server):
    """The retry and the delayed emit are due long before any test opens the folder."""
    client = server.client
    manifest = '[[on]]\norder_by = "key"\n[[on]]\nsources = ["app:waits"]'
    server.deploy("waits", WAITING_HANDLER, manifest)
    client.install("acme", "waits")
    client.put_rules(RULES)
    for kind, status in (
        ("retry", "retrying"),
        ("refund", "awaiting_approval"),
        ("remind", "completed"),
    ):
        client.send("acme", kind, {"key": kind}, correlation_id=kind)
        server.wait(kind, [status])
    client.send("acme", "behind", {"key": "retry"}, correlation_id="behind")
    server.wait("behind", ["queued"])


def save(name, fill):
    with tempfile.TemporaryDirectory() as folder:
        with Server(folder, **SETTINGS) as server:
            fill(server)
        with tarfile.open(FOLDER / f"{name}.tar.gz", "x:gz") as archive:
            for member in ("keys", "nats/jetstream"):
                archive.add(server.data / member, member)


if __name__ == "__main__":
    save(f"format-{FORMAT}", fill)
    save(f"format-{FORMAT}-waiting", fill_with_waiting_work)
