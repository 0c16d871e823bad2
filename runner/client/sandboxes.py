"""The calls that create, list and clean up workbench sandboxes."""

from typing import Any

from runner.client.calls import Call, call, endpoint
from runner.model import sandboxes as models
from runner.model.base import Page
from runner.model.sandboxes import Explanation, SandboxView


class SandboxEndpoints:
    @endpoint
    def create_sandbox(self, /, **options: Any) -> Call[SandboxView]:
        """Create a sandbox.

        `options` are the fields of `POST /v1/sandboxes`, such as `timeout` and `policy`.
        """
        return call(SandboxView, "POST", "/sandboxes").sending(**options)

    @endpoint
    def explain_sandbox(self, /, **options: Any) -> Call[Explanation]:
        return call(Explanation, "POST", "/sandboxes/explain").sending(**options)

    @endpoint
    def sandboxes(
        self,
        *,
        status: str | None = None,
        task_id: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Call[Page[SandboxView]]:
        return call(Page[SandboxView], "GET", "/sandboxes").where(
            status=status, task_id=task_id, limit=limit, cursor=cursor
        )

    @endpoint
    def sandbox_stats(self) -> Call[models.SandboxStats]:
        return call(models.SandboxStats, "GET", "/sandboxes/stats")

    @endpoint
    def clean_up_sandboxes(self, *, older_than: float | str = 3600) -> Call[int]:
        return (
            call(models.Removed, "POST", "/sandboxes/cleanup")
            .sending(older_than=older_than)
            .then(lambda answer: answer.removed)
        )
