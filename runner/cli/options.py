"""Arguments that several commands take."""

import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, TypeVar

from cyclopts import Parameter

from runner.clock import SYSTEM_CLOCK
from runner.errors import InvalidInput
from runner.model.base import Page
from runner.model.units import parse_duration

T = TypeVar("T")
_MAX_PAGE_SIZE = 1000

Json = Annotated[bool, Parameter(name="--json", help="Print one JSON value.")]
Tenant = Annotated[str, Parameter(help="The tenant.")]
OnlyTenant = Annotated[str | None, Parameter(help="Only this tenant's.")]
OnlyApp = Annotated[str | None, Parameter(help="Only this app's.")]
Limit = Annotated[int, Parameter(help="The most to show.")]
When = Annotated[
    str | None, Parameter(help='A time, such as "2026-01-31T09:00Z", or an age, such as "2h".')
]
Assignments = Annotated[
    list[str] | None,
    Parameter(name="--set", json_list=False, help="One iparam, as NAME=VALUE. Repeatable."),
]


def assignments(pairs: list[str] | None) -> dict[str, str]:
    """Read NAME=VALUE pairs."""
    values = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise InvalidInput("Write each value as NAME=VALUE.")
        values[name.strip()] = value
    return values


def duration(text: str, flag: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise InvalidInput(f"{flag}: {error}.") from None


def moment(text: str | None) -> datetime | None:
    """Read a time or an age. A time with no zone is UTC, like every time that Hookrunner shows."""
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    except ValueError:
        pass
    try:
        return SYSTEM_CLOCK.utc() - timedelta(seconds=parse_duration(text))
    except (ValueError, OverflowError):
        raise InvalidInput(
            f'{text!r} is not a time. Write it like "2026-01-31T09:00Z" or "2h".'
        ) from None


def fetch_pages(
    fetch: Callable[..., Page[T]], limit: int = sys.maxsize, **filters: object
) -> Page[T]:
    """Fetch pages until there are `limit` items or no more, and join them into one page."""
    items: list[T] = []
    cursor = None
    while True:
        page_size = min(limit - len(items), _MAX_PAGE_SIZE)
        page = fetch(limit=page_size, cursor=cursor, **filters)
        items.extend(page.items)
        cursor = page.next
        if cursor is None or len(items) >= limit:
            return Page(items=items, next=cursor)
