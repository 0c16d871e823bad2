"""Tells every API process's index which events the store has removed."""

from runner.model.base import FORMAT
from runner.model.names import digest
from runner.store.collections import TRIMS, Trim
from runner.store.connection import Store

_DAY = 86400
_KEPT_SECONDS = 90 * _DAY


async def note_trim(store: Store, tenant: str | None, before: int, erased: bool = False) -> None:
    """No event is left before this place. With no tenant, it is about everyone's events."""
    trim = Trim(format=FORMAT, tenant=tenant, before=before, erased=erased)
    await store.table(TRIMS).put(digest(tenant), trim, _KEPT_SECONDS)


async def note_deleted(store: Store, tenant: str, seqs: list[int], retention: float) -> None:
    """The note outlasts the events' results, from which a rebuilt index would list their runs."""
    trim = Trim(format=FORMAT, tenant=tenant, before=0, erased=False, seqs=seqs)
    await store.table(TRIMS).put(digest(tenant, seqs), trim, retention + _DAY)
