"""Lists approvals, decides them, and carries out what was approved."""

from contextlib import suppress

from runner.errors import Conflict, NotFound, Unavailable
from runner.model.base import Page
from runner.model.governance import Approval
from runner.model.runs import FINAL
from runner.operations.access import Actor
from runner.operations.deploys import Deploys
from runner.operations.paging import page_of
from runner.operations.parts import Operation, Parts
from runner.operations.rollouts import Rollouts


def _creation_order(approval: Approval) -> str:
    return f"{approval.created_at.timestamp():.3f}{approval.id}"


class Approvals(Operation):
    """The deploys and actions that wait for the operator's decision."""

    def __init__(self, parts: Parts, deploys: Deploys, rollouts: Rollouts) -> None:
        super().__init__(parts)
        self._deploys = deploys
        self._rollouts = rollouts

    async def page(
        self,
        actor: Actor,
        status: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
        newest_first: bool = True,
    ) -> Page[Approval]:
        found = (
            approval
            for approval in await self._governor.approvals.all()
            if status in (None, approval.status)
            and actor.scope.covers(approval.tenant, approval.app)
        )
        page = page_of(found, _creation_order, limit, cursor, newest_first=newest_first)
        return Page(items=await self._with_caveats(actor, page.items), next=page.next)

    async def get(self, actor: Actor, id: str) -> Approval:
        approval = await self._governor.approvals.get(id)
        if approval is None or not actor.scope.covers(approval.tenant, approval.app):
            raise NotFound(f"There is no approval {id[:80]!r}.")
        [approval] = await self._with_caveats(actor, [approval])
        return approval

    async def _with_caveats(self, actor: Actor, approvals: list[Approval]) -> list[Approval]:
        waiting = [each.run_id for each in approvals if each.run_id and each.status == "pending"]
        endings = await self._endings(actor, waiting) if waiting else {}
        return [
            each.model_copy(update={"caveat": self._caveat(each, endings)}) for each in approvals
        ]

    async def _endings(self, actor: Actor, run_ids: list[str]) -> dict[str, str]:
        """The status of each of these runs that is known to have ended."""
        endings = {}
        with suppress(Unavailable):  # a decision must not depend on the index
            await self._search.index.catch_up()
            for id in run_ids:
                runs = await self._search.runs(actor.scope, 1, run_id=id)
                if runs and runs[0]["status"] in FINAL:
                    endings[id] = runs[0]["status"]
        return endings

    def _caveat(self, approval: Approval, endings: dict[str, str]) -> str | None:
        if approval.status != "pending":
            return None
        if later := self._later_version(approval):
            return (
                f"Version {approval.version} does not go live, since the later version {later} "
                "has been released."
            )
        if status := endings.get(approval.run_id or ""):
            return f"Its run has ended as {status}, so nothing is carried out."
        return None

    def _later_version(self, approval: Approval) -> int | None:
        """The live version or the canary that a late approval of a deploy must not replace."""
        app = self._catalog.app(approval.app or "")
        if app is None or approval.version is None:
            return None
        newest = app.canary.version if app.canary else app.live
        return newest if newest and newest > approval.version else None

    async def decide(self, actor: Actor, id: str, approved: bool, note: str = "") -> Approval:
        actor.require("operate")
        waiting = await self.get(actor, id)
        version = self._catalog.versions.get(waiting.app or "", waiting.version)
        if approved and waiting.status == "pending" and waiting.version is not None:
            if version is None:
                raise Conflict("That version has been deleted. Deny this instead.")
            version.check_understood()
            # A deploy that could not go live raises Conflict here, while it is still pending.
            self._deploys.check_asks_no_more(version, waiting.context["asks_for"])
            options = (waiting.context["force"], waiting.context.get("canary"))
            self._rollouts.check(version.app, version.declared, *options)
        approval = await self._governor.approvals.decide(id, approved, actor.name, note)
        await self._audit(
            actor,
            "approve" if approved else "deny",
            approval.tenant,
            approval.app,
            id=id,
            note=note,
            covers={approval.action: approval.context},
        )
        if approved and version is not None:
            is_late = self._later_version(approval) is not None
            # A version that was never live is none for a plain rollback to go back to.
            version = version.model_copy(update={"approved": True, "only_staged": is_late})
            await self._catalog.versions.put(version.app, version.number, version)
            if self._catalog.app(version.app) is not None and not is_late:
                context = approval.context
                await self._rollouts.release(version, context["force"], context.get("canary"))
        if approval.run_id is not None and approval.tenant is not None:
            try:
                await self._store.partitions.wake(approval.tenant, approval.run_id)
            except Unavailable:
                pass  # the waiting run also checks for a decision by itself
        return approval.model_copy(update={"caveat": waiting.caveat if approved else None})
