"""How much each tenant holds of the results, the logs and the recordings.

JetStream counts no bytes by subject. So the index sums them, in stretches of a tenant's messages
that are small beside the store. Eviction removes whole stretches.
"""

import sqlite3
from dataclasses import dataclass
from operator import attrgetter

_STRETCHES_IN_A_STORE = 2000
_MESSAGE_OVERHEAD = 200
"""About what a subject, the headers and the store's own fields take."""
_ADD = """
INSERT INTO holdings VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    last = max(last, excluded.last), bytes = bytes + excluded.bytes,
    last_event = max(last_event, excluded.last_event)
"""


@dataclass(slots=True)
class Stretch:
    """One row, in the order of the table's columns."""

    stream: str
    tenant: str
    first: int
    last: int = 0
    bytes: int = 0
    last_event: int = 0
    """The newest event that any of these messages is about."""


_row_of = attrgetter(*Stretch.__slots__)


class Holdings:
    def __init__(self, db: sqlite3.Connection, store_size: int) -> None:
        self._db = db
        self._stretch_bytes = store_size // _STRETCHES_IN_A_STORE
        self._open: dict[tuple[str, str], tuple[int, int]] = {}
        """For each stream and tenant: where the newest stretch starts, and its bytes so far."""
        self._unwritten: dict[tuple[str, str, int], Stretch] = {}

    def add(self, stream: str, tenant: str, event: int, seq: int, size: int) -> None:
        size += _MESSAGE_OVERHEAD
        first, so_far = self._open.get((stream, tenant), (seq, 0))
        if so_far + size > self._stretch_bytes:
            first = seq
            so_far = 0
        self._open[stream, tenant] = (first, so_far + size)
        key = (stream, tenant, first)
        stretch = self._unwritten.get(key) or self._unwritten.setdefault(key, Stretch(*key))
        stretch.last = max(stretch.last, seq)
        stretch.bytes += size
        stretch.last_event = max(stretch.last_event, event)

    def write(self) -> None:
        rows = list(map(_row_of, self._unwritten.values()))
        self._unwritten = {}
        self._db.executemany(_ADD, rows)

    def of(self, stream: str) -> list[Stretch]:
        """Oldest first."""
        sql = "SELECT * FROM holdings WHERE stream = ? ORDER BY last"
        return [Stretch(*row) for row in self._db.execute(sql, [stream])]

    def forget_before(self, stream: str, tenant: str | None, seq: int) -> None:
        """One tenant's stretches, or everyone's."""
        sql = "DELETE FROM holdings WHERE stream = ? AND tenant = coalesce(?, tenant) AND last < ?"
        with self._db:
            self._db.execute(sql, [stream, tenant, seq])
