import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest
from temporalio import workflow
from temporalio.client import WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.manual import blocks, text_of
from tests.runtime.governance.cases import WAITING


@workflow.defn
class Script:
    @workflow.run
    async def run(self, code: str, budget_id: str) -> str:
        return await workflow.execute_activity(
            "execute_code",
            args=[code, budget_id],
            start_to_close_timeout=timedelta(minutes=2),
            retry_policy=RetryPolicy(maximum_attempts=2),
        )


def example(containing):
    examples = blocks(
        "".join(map(text_of, ("handlers.md", "testing.md", "rules.md", "reference.md")))
    )
    [found] = [text for _, _, text in examples if containing in text]
    return found


def test_the_documented_rules_make_the_documented_handler_wait(governed, name):
    governed.client.put_rules(example("[[rule]]"))
    governed.setup(name, example("import policy"))
    assert governed.run(name, {"amount": 100}).result == "refunded"
    assert governed.run(name, {"amount": 500}, statuses=WAITING).approval_id
    assert not governed.client.check_network_access(
        "a.test", method="PUT", tenant="trial-1"
    ).allowed


@pytest.mark.skipif(
    not shutil.which("temporal"),
    reason="`temporal` is not on the PATH; conda-forge has it as temporalio-cli",
)
async def test_the_temporal_activity_checks_executes_and_spends(governed, name, monkeypatch):
    monkeypatch.setenv("HOOKRUNNER_URL", governed.url)
    monkeypatch.setenv("HOOKRUNNER_TOKEN", governed.token)
    exec(example("@activity.defn"), module := {"__name__": "example"})
    governed.client.create_budget(name, "0.10")
    temporal = await WorkflowEnvironment.start_local(
        dev_server_existing_path=shutil.which("temporal")
    )

    async def run(code):
        try:
            return await temporal.client.execute_workflow(
                Script.run,
                args=[code, name],
                id=name,
                task_queue=name,
                execution_timeout=timedelta(minutes=3),
            )
        except WorkflowFailureError as failure:
            return failure.cause.cause.message

    with ThreadPoolExecutor(1) as threads:
        async with (
            temporal,
            Worker(
                temporal.client,
                task_queue=name,
                workflows=[Script],
                workflow_runner=UnsandboxedWorkflowRunner(),
                activities=[module["execute_code"]],
                activity_executor=threads,
                max_concurrent_activities=1,
            ),
        ):
            assert await run("print(6 * 7)") == "42\n"
            assert "destructive command" in await run("command = 'rm -rf /'")
            assert await run("print('again')") == "again\n"
            assert "nothing left" in await run("print('too late')")
    assert governed.client.budget_status(name).spent == Decimal("0.10")
