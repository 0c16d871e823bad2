"""Budgets: spending is atomic across processes, and happens once for each key."""

import secrets
from decimal import Decimal
from typing import Any

from runner.errors import BudgetExceeded, NotFound
from runner.model.governance import Budget, StoredBudget
from runner.model.names import digest
from runner.model.text import loads
from runner.model.times import now
from runner.store.table import Table, until_it_wins

KEY_SECONDS = 90 * 86400
"""How long a key is remembered."""


def _key(id: str) -> str:
    return f"budget.{digest(id)}"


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
    def __init__(self, table: Table) -> None:
        self._table = table

    async def set(self, id: str, **fields: Any) -> Budget:
        """Create a budget or change it. What was spent stays."""

        def change(old: StoredBudget | None) -> StoredBudget:
            if old is None:
                return StoredBudget(id=id, serial=secrets.token_hex(8), **fields).at(now())
            old = old.at(now())
            fresh = StoredBudget(id=id, serial=old.serial, **fields).at(now())
            return fresh.model_copy(update={"spent": old.spent, "last_key": old.last_key})

        return (await self._table.update(StoredBudget, _key(id), change)).status()

    async def find(self, id: str) -> Budget | None:
        stored = await self._table.load(StoredBudget, _key(id))
        return stored and stored.at(now()).status()

    async def get(self, id: str) -> Budget:
        if (budget := await self.find(id)) is None:
            raise missing_budget(id)
        return budget

    async def all(self) -> list[Budget]:
        return [each.at(now()).status() for each in await self._table.all(StoredBudget, "budget.*")]

    async def delete(self, id: str) -> None:
        if stored := await self._table.load(StoredBudget, _key(id)):
            await self._table.remove(_key(id))
            await self._table.remove(f"spend.{stored.serial}.*")

    async def spend(self, id: str, amount: Decimal, *, enforce: bool, key: str | None) -> Budget:
        """A spend and its key are one write: the budget holds the newest key, and whoever
        replaces that key first files it away."""
        mark = None if key is None else digest(key)

        async def write() -> Budget:
            data, revision = await self._table.get(_key(id))
            if data is None:
                raise missing_budget(id)
            stored = StoredBudget.model_validate(loads(data)).at(now())
            if mark is not None and await self._has_spent(stored, mark):
                return stored.status()
            if enforce and amount > stored.status().remaining:
                raise refusal(stored.status(), amount)
            if mark is not None and stored.last_key is not None:
                await self._table.put(
                    f"spend.{stored.serial}.{stored.last_key}", 1, ttl=KEY_SECONDS
                )
            spent = min(stored.spent + amount, Decimal(10**15 - 1))
            stored = stored.model_copy(update={"spent": spent, "last_key": mark or stored.last_key})
            await self._table.put(_key(id), stored, expect=revision)
            return stored.status()

        async with self._table.lock(_key(id)):
            return await until_it_wins(write)

    async def _has_spent(self, stored: StoredBudget, mark: str) -> bool:
        if mark == stored.last_key:
            return True
        return (await self._table.get(f"spend.{stored.serial}.{mark}"))[0] is not None

    async def spend_from_all(self, tenant: str, ids: list[str], amount: Decimal, key: str) -> None:
        """From every budget or from none: one worker runs a tenant, so a local lock orders its
        runs. Against any other writer each budget still keeps its limit."""
        async with self._table.lock(f"attached/{tenant}"):
            for id in ids:
                stored = await self._table.load(StoredBudget, _key(id))
                if stored is not None and not await self._has_spent(stored, digest(key)):
                    budget = stored.at(now()).status()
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
