"""Writes a small data folder with one of everything. `python -m tests.promises.stored` saves it.

Run this once for each new format version, and never again for an old one.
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with Server(folder, **SETTINGS) as server:
            fill(server)
        FOLDER.mkdir(exist_ok=True)
        with tarfile.open(FOLDER / f"format-{FORMAT}.tar.gz", "x:gz") as archive:
            for name in ("keys", "nats/jetstream"):
                archive.add(server.data / name, name)
