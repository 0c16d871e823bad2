import tarfile
from decimal import Decimal

import pytest

from runner.model.base import FORMAT
from tests.harness import Server
from tests.promises import stored

FORMATS = range(1, FORMAT + 1)


def unpacked(name, folder):
    server = Server(folder, **stored.SETTINGS)
    with tarfile.open(stored.FOLDER / f"{name}.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (server.data / member.name).parent.mkdir(parents=True, exist_ok=True)
            (server.data / member.name).write_bytes(archive.extractfile(member).read())
    return server


@pytest.fixture(scope="module", params=FORMATS)
def kept(request, tmp_path_factory):
    with unpacked(f"format-{request.param}", tmp_path_factory.mktemp("kept")) as server:
        yield server


@pytest.mark.parametrize("format", FORMATS)
def test_a_waiting_retry_an_approval_and_a_delayed_emit_carry_on(format, tmp_path):
    with unpacked(f"format-{format}-waiting", tmp_path) as server:
        [retried], [behind] = (server.wait(each).runs for each in ("retry", "behind"))
        assert (retried.attempt, retried.result) == (2, [1, {"key": "retry"}])
        assert (behind.success, behind.started_at > retried.started_at) == (True, True)
        assert server.wait("remind", count=2).runs[1].result == [1, "from before"]
        assert server.runs_of("refund")[0].status == "awaiting_approval"
        [approval] = server.client.approvals(status="pending").items
        server.client.approve(approval.id)
        [refund] = server.wait("refund").runs
        assert (refund.status, refund.attempt) == ("completed", 1)


def test_its_apps_installations_and_tokens_are_there(kept):
    client = kept.client

    assert client.app("ledger").version == 2
    assert "def handler" in client.version("ledger", 1).files["handler.py"]
    assert client.installation("acme", "ledger").iparams == {"api_key": "***"}
    assert {token.name for token in client.tokens().items} == {"operator", "auditor"}
    assert "install" in {entry.action for entry in client.audit().items}


def test_its_history_and_recordings_are_there(kept):
    first, failed = kept.client.trace("first"), kept.client.trace("fails")

    assert first.runs[0].result["seen"] == 1
    assert "handling first" in [entry.message for entry in first.logs[0].entries]
    assert failed.runs[0].error.kind == "fail"
    assert kept.client.fixture(first.runs[0].run_id).calls[1]["call"] == "state.increment"


def test_its_budget_remembers_what_was_spent_and_under_which_key(kept):
    assert kept.client.spend("acme", "1.25", key="first").spent == Decimal("1.25")


def test_its_unfinished_runs_go_on_in_order_with_their_steps_state_and_secrets(kept):
    [approval] = kept.client.approvals(status="pending").items
    kept.client.approve(approval.id)

    refund, behind = (kept.wait(each).runs[0].result for each in ("refund", "behind"))

    assert (refund["seen"], behind["seen"]) == (3, 4)
    assert (refund["key"], refund["token"]) == (len(stored.API_KEY), len("a-refreshed-token"))
    assert behind["size"] > stored.LARGE


def test_its_source_still_verifies(kept):
    headers = {"authorization": f"Bearer {stored.SOURCE_SECRET}"}
    reply = kept.http.post("/hooks/acme/shop", json={"key": 1}, headers=headers)

    assert reply.status_code == 202
