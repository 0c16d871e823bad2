"""What every operation works with."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from runner.errors import InvalidInput
from runner.governance.governor import Governor
from runner.model.base import Page
from runner.model.governance import AuditEntry
from runner.model.times import now
from runner.operations.access import Actor
from runner.programs.library import Library
from runner.settings import Settings
from runner.store.connection import Store
from runner.store.search import Search

T = TypeVar("T")


@dataclass
class Parts:
    store: Store
    search: Search
    library: Library
    governor: Governor
    settings: Settings
    tools: frozenset[str]
    """The names that the operator offers."""


class Operation:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._store, self._search = parts, parts.store, parts.search
        self._catalog, self._settings = parts.store.catalog, parts.settings

    async def _audit(
        self,
        actor: Actor,
        action: str,
        tenant: str | None = None,
        app: str | None = None,
        **details: Any,
    ) -> None:
        entry = AuditEntry(
            time=now(),
            actor=actor.name,
            token_id=actor.token.id,
            action=action,
            tenant=tenant,
            app=app,
            details=details,
        )
        await self._store.audit.add(tenant or "_", entry)


def page_of(
    items: Iterable[T],
    key: Callable[[T], str],
    limit: int,
    cursor: str | None,
    newest_first: bool = False,
) -> Page[T]:
    """A page of what is all in memory. The cursor is the last key seen."""
    ordered = sorted(items, key=key, reverse=newest_first)
    if cursor:
        ordered = [x for x in ordered if (key(x) < cursor if newest_first else key(x) > cursor)]
    return Page(
        items=ordered[:limit], next=key(ordered[limit - 1]) if len(ordered) > limit else None
    )


def number_in(cursor: str | None) -> int | None:
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 18):
        raise InvalidInput("cursor: pass the `next` of the page before.")
    return int(cursor) if cursor else None
