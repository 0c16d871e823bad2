"""Arguments that several commands take."""

import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, TypeVar

from cyclopts import Parameter

from runner.errors import InvalidInput
from runner.model.base import Page
from runner.model.times import now
from runner.model.units import parse_duration

T = TypeVar("T")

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
    if not all("=" in pair for pair in pairs or ()):
        raise InvalidInput("Write each value as NAME=VALUE.")
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in pairs or ())}


def duration(text: str, flag: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise InvalidInput(f"{flag}: {error}.") from None


def moment(text: str | None) -> datetime | None:
    """A time with no zone is UTC, as all that Hookrunner shows is."""
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    except ValueError:
        pass
    try:
        return now() - timedelta(seconds=parse_duration(text))
    except (ValueError, OverflowError):
        raise InvalidInput(
            f'{text!r} is not a time. Write it like "2026-01-31T09:00Z" or "2h".'
        ) from None


def gather(fetch: Callable[..., Page[T]], most: int = sys.maxsize, **filters: object) -> Page[T]:
    """As many pages as it takes."""
    items: list[T] = []
    cursor = None
    while True:
        page = fetch(limit=min(most - len(items), 1000), cursor=cursor, **filters)
        items, cursor = items + page.items, page.next
        if cursor is None or len(items) >= most:
            return Page(items=items, next=cursor)
