"""Turns lists and feeds into pages."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from runner.errors import InvalidInput
from runner.model.base import Page, Record

T = TypeVar("T")
R = TypeVar("R", bound=Record)

_MAX_CURSOR_DIGITS = 17


def page_of(
    items: Iterable[T],
    key: Callable[[T], str],
    limit: int,
    cursor: str | None,
    newest_first: bool = False,
) -> Page[T]:
    """A page of items that are all in memory. The cursor is the last key seen."""
    ordered = sorted(items, key=key, reverse=newest_first)
    if cursor and newest_first:
        ordered = [item for item in ordered if key(item) < cursor]
    elif cursor:
        ordered = [item for item in ordered if key(item) > cursor]
    next_cursor = key(ordered[limit - 1]) if len(ordered) > limit else None
    return Page(items=ordered[:limit], next=next_cursor)


def number_in(cursor: str | None) -> int | None:
    """The sequence number that a cursor holds, or None for the first page."""
    if not cursor:
        return None
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) <= _MAX_CURSOR_DIGITS):
        raise InvalidInput("cursor: pass the `next` of the page before.")
    return int(cursor)


def page_of_feed(model: type[R], found: list[tuple[int, Any]], limit: int) -> Page[R]:
    """A page of what `Feed.newest` found. The cursor is the last sequence number seen."""
    items = [model.model_validate(item) for _, item in found]
    if len(found) != limit:
        return Page(items=items, next=None)
    last_seq, _ = found[-1]
    return Page(items=items, next=str(last_seq))
