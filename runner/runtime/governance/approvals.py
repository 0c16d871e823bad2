"""Requests that wait for the operator's decision."""

import json
from datetime import timedelta
from typing import Any

from runner.errors import Conflict, NotFound
from runner.model.governance import Approval
from runner.model.names import digest
from runner.model.rules import Decision
from runner.model.times import now
from runner.store.table import Table

_KEPT_SECONDS = 90 * 86400


def approval_id(*what: Any) -> str:
    """The same request always has the same ID, and any other has another."""
    return "apr_" + digest(json.dumps(what, sort_keys=True))


class Approvals:
    def __init__(self, table: Table, expiry: float) -> None:
        self._table, self._expiry = table, expiry

    async def request(
        self, id: str, action: str, context: dict[str, Any], decision: Decision, **about: Any
    ) -> Approval:
        """The approval with this ID as it stands, made if it is new."""
        fresh = Approval(
            id=id,
            action=action,
            context=context,
            reason=decision.reason,
            rule=decision.rule,
            created_at=now(),
            expires_at=now() + timedelta(seconds=self._expiry),
            **about,
        )
        return (
            await self._update(id, lambda old: old if old and not old.used else fresh)
        ).current()

    async def use(self, id: str) -> Approval | None:
        """Take the answer, which only one caller can. None if another has."""

        def change(old: Approval | None) -> Approval:
            if old is None or old.used or old.current().status == "pending":
                raise NotFound(id)
            return old.current().model_copy(update={"used": True})

        try:
            return await self._update(id, change)
        except NotFound:
            return None

    async def _update(self, id: str, change: Any) -> Approval:
        return await self._table.update(
            Approval, f"approval.{digest(id)}", change, self._expiry + _KEPT_SECONDS
        )

    async def get(self, id: str) -> Approval | None:
        approval = await self._table.load(Approval, f"approval.{digest(id)}")
        return approval and approval.current()

    async def all(self) -> list[Approval]:
        return [each.current() for each in await self._table.all(Approval, "approval.*")]

    async def decide(self, id: str, approved: bool, by: str, note: str) -> Approval:
        def change(old: Approval | None) -> Approval:
            if old is None:
                raise NotFound(f"There is no approval {id[:80]!r}.")
            if old.current().status != "pending":
                raise Conflict(f"This approval is already {old.current().status}.")
            status = "approved" if approved else "denied"
            return old.model_copy(
                update={"status": status, "decided_by": by, "decided_at": now(), "note": note}
            )

        return await self._update(id, change)

    async def remove(self, id: str) -> None:
        await self._table.remove(f"approval.{digest(id)}")
