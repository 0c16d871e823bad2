"""Tells every API process's index which events the store has removed."""

from runner.model.base import FORMAT
from runner.model.names import digest
from runner.store.collections import TRIMS, Trim
from runner.store.connection import Store

_KEPT_SECONDS = 90 * 86400


async def note_trim(store: Store, tenant: str | None, before: int, erased: bool = False) -> None:
    """With no tenant, it is about everyone's events."""
    table = store.table(TRIMS)
    key = digest(tenant)
    if earlier := await table.get(key):
        before = max(before, earlier["before"])
    trim = Trim(format=FORMAT, tenant=tenant, before=before, erased=erased)
    await table.put(key, trim, _KEPT_SECONDS)
