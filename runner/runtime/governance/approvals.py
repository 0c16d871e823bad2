"""Requests that wait for the operator's decision."""

import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from runner.clock import Clock
from runner.errors import Conflict, NotFound
from runner.model.governance import Approval
from runner.model.names import digest
from runner.model.rules import Decision
from runner.store.collections import APPROVALS
from runner.store.table import OpenTable

_KEPT_SECONDS = 90 * 86400


def approval_id(*what: Any) -> str:
    """The same request always has the same ID, and any other has another."""
    return "apr_" + digest(json.dumps(what, sort_keys=True))


class Approvals:
    def __init__(self, open_table: OpenTable, clock: Clock, expiry: float) -> None:
        self._table = open_table(APPROVALS)
        self._clock = clock
        self._expiry = expiry

    def _current(self, approval: Approval) -> Approval:
        return approval.at(self._clock.utc())

    async def request(
        self, id: str, action: str, context: dict[str, Any], decision: Decision, **about: Any
    ) -> Approval:
        """The approval with this ID as it stands, made if it is new."""
        now = self._clock.utc()
        fresh = Approval(
            id=id,
            action=action,
            context=context,
            reason=decision.reason,
            rule=decision.rule,
            created_at=now,
            expires_at=now + timedelta(seconds=self._expiry),
            **about,
        )
        stored = await self._update(id, lambda old: fresh if old is None or old.used else old)
        return self._current(stored)

    async def use(self, id: str) -> Approval | None:
        """Take the answer, which only one caller can. None if another has."""

        def change(old: Approval | None) -> Approval:
            if old is None or old.used or self._current(old).status == "pending":
                raise NotFound(id)
            return self._current(old).model_copy(update={"used": True})

        try:
            return await self._update(id, change)
        except NotFound:
            return None

    async def _update(self, id: str, change: Callable[[Approval | None], Approval]) -> Approval:
        return await self._table.update(digest(id), change, self._expiry + _KEPT_SECONDS)

    async def get(self, id: str) -> Approval | None:
        approval = await self._table.get(digest(id))
        return None if approval is None else self._current(approval)

    async def all(self) -> list[Approval]:
        return [self._current(each) for each in await self._table.all()]

    async def decide(self, id: str, approved: bool, by: str, note: str) -> Approval:
        def change(old: Approval | None) -> Approval:
            if old is None:
                raise NotFound(f"There is no approval {id[:80]!r}.")
            if self._current(old).status != "pending":
                raise Conflict(f"This approval is already {self._current(old).status}.")
            status = "approved" if approved else "denied"
            return old.model_copy(
                update={
                    "status": status,
                    "decided_by": by,
                    "decided_at": self._clock.utc(),
                    "note": note,
                }
            )

        return await self._update(id, change)
