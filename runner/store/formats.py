"""How stored shapes grow: tolerant reads, and the one way to migrate a format.

A new key needs no new format. A reader ignores the keys that it does not know, and keeps them when
it rewrites the record. Any other change of shape needs a higher `FORMAT` and an entry in
`MIGRATIONS`. A record is migrated as it is read, since most streams cannot be rewritten.
"""

from collections.abc import Callable
from typing import Any

from runner.model.base import FORMAT

Migration = Callable[[dict[str, Any]], dict[str, Any]]

MIGRATIONS: dict[int, dict[str, Migration]] = {}
"""By the format that they lead to, then by the name of the collection whose shape changed."""


def migrated(collection: str, fields: Any) -> Any:
    """A stored record's fields in today's format."""
    if not isinstance(fields, dict):
        return fields
    for format in range(fields.get("format", FORMAT) + 1, FORMAT + 1):
        if migration := MIGRATIONS[format].get(collection):
            fields = migration(fields)
        fields = fields | {"format": format}
    return fields


def keeping_unknown(stored: Any, before: Any, after: Any) -> Any:
    """`after`, with whatever `stored` has that this release did not read into `before`."""
    if not (isinstance(stored, dict) and isinstance(before, dict) and isinstance(after, dict)):
        return after
    known = {key: keeping_unknown(stored.get(key), before.get(key), after[key]) for key in after}
    unknown = {key: value for key, value in stored.items() if key not in before}
    return unknown | known
