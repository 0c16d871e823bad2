"""Budgets: spending is atomic across processes, and happens once for each key."""

import secrets
from decimal import Decimal
from typing import Any

from runner.clock import Clock
from runner.errors import BudgetExceeded, Conflict, NotFound
from runner.model.governance import Budget, StoredBudget
from runner.model.names import digest
from runner.store.collections import BUDGETS, SPENDS
from runner.store.table import OpenTable, until_it_wins

KEY_SECONDS = 90 * 86400
"""How long a key is remembered."""
_MOST_SPENT = Decimal(10**15 - 1)


def missing_budget(id: str) -> NotFound:
    return NotFound(f"There is no budget {id[:200]!r}. Create it first.")


def refusal(budget: Budget, asked: Decimal) -> BudgetExceeded:
    cause = f"cannot spend {asked:f}" if asked else "is used up"
    return BudgetExceeded(
        f"The budget {budget.id!r} {cause}: {budget.remaining:f} of {budget.limit:f} remains.",
        requested=f"{asked:f}",
        remaining=f"{budget.remaining:f}",
    )


class Budgets:
    def __init__(self, open_table: OpenTable, clock: Clock) -> None:
        self._budgets = open_table(BUDGETS)
        self._spends = open_table(SPENDS)
        self._clock = clock

    def _current(self, budget: StoredBudget) -> StoredBudget:
        return budget.at(self._clock.utc())

    async def set(self, id: str, exists: bool | None = None, **fields: Any) -> Budget:
        """Create a budget or change it, as far as `exists` allows. What was spent stays."""

        def change(old: StoredBudget | None) -> StoredBudget:
            if exists and old is None:
                raise missing_budget(id)
            if exists is False and old is not None:
                raise Conflict(
                    f"There is a budget {id!r} already. Change that one, or choose another ID."
                )
            serial = old.serial if old else secrets.token_hex(8)
            fresh = self._current(StoredBudget(id=id, serial=serial, **fields))
            if old is None:
                return fresh
            kept = {"spent": self._current(old).spent, "last_key": old.last_key}
            return fresh.model_copy(update=kept)

        return (await self._budgets.update(digest(id), change)).status()

    async def find(self, id: str) -> Budget | None:
        stored = await self._budgets.get(digest(id))
        return None if stored is None else self._current(stored).status()

    async def get(self, id: str) -> Budget:
        if (budget := await self.find(id)) is None:
            raise missing_budget(id)
        return budget

    async def all(self) -> list[Budget]:
        return [self._current(each).status() for each in await self._budgets.all()]

    async def delete(self, id: str) -> None:
        if stored := await self._budgets.get(digest(id)):
            await self._budgets.remove(digest(id))
            await self._spends.remove(f"{stored.serial}.*")

    async def spend(self, id: str, amount: Decimal, *, enforce: bool, key: str | None) -> Budget:
        """Spend once for each key.

        A spend and its key must be one write, so the budget itself holds the newest key. The next
        spend first files that key away among the older ones.
        """
        mark = None if key is None else digest(key)

        async def write() -> Budget:
            entry = await self._budgets.read(digest(id))
            if entry.record is None:
                raise missing_budget(id)
            stored = self._current(entry.record)
            if mark is not None and await self._has_spent(stored, mark):
                return stored.status()
            if enforce and amount > stored.status().remaining:
                raise refusal(stored.status(), amount)
            if mark is not None and stored.last_key is not None:
                await self._spends.put(f"{stored.serial}.{stored.last_key}", 1, KEY_SECONDS)
            spent = min(stored.spent + amount, _MOST_SPENT)
            stored = stored.model_copy(update={"spent": spent, "last_key": mark or stored.last_key})
            await self._budgets.replace(entry, stored)
            return stored.status()

        async with self._budgets.lock(digest(id)):
            return await until_it_wins(write)

    async def _has_spent(self, stored: StoredBudget, mark: str) -> bool:
        if mark == stored.last_key:
            return True
        return await self._spends.get(f"{stored.serial}.{mark}") is not None

    async def spend_from_all(self, tenant: str, ids: list[str], amount: Decimal, key: str) -> None:
        """Spend from every budget or from none.

        One worker runs a tenant, so a lock in this process orders its runs. Against any other
        writer, each budget still keeps its own limit.
        """
        async with self._budgets.lock(f"attached/{tenant}"):
            for id in ids:
                stored = await self._budgets.get(digest(id))
                if stored is not None and not await self._has_spent(stored, digest(key)):
                    budget = self._current(stored).status()
                    if amount > budget.remaining:
                        raise refusal(budget, amount)
            await self.charge(ids, amount, key, enforce=True)

    async def charge(
        self, ids: list[str], amount: Decimal, key: str, *, enforce: bool = False
    ) -> None:
        """Record what has been used: unless enforced, even past the limit."""
        for id in ids:
            try:
                await self.spend(id, amount, enforce=enforce, key=key)
            except NotFound:
                continue  # deleted since the run began
