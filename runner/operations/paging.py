"""Turns lists and feeds into pages."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from runner.errors import InvalidInput
from runner.model.base import Page, Record

T = TypeVar("T")
R = TypeVar("R", bound=Record)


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


def page_of_feed(model: type[R], found: list[tuple[int, Any]], limit: int) -> Page[R]:
    """`found` is what `Feed.newest` gave. The cursor is the last place seen."""
    items = [model.model_validate(item) for _, item in found]
    return Page(items=items, next=str(found[-1][0]) if len(found) == limit else None)
