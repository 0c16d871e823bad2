"""Keeps each new run's event at hand, which spares the run a trip to the store."""

import marshal
import sqlite3

from runner.model.events import Event

_MAX_BYTES = 512 << 20
_FIELDS = [name for name in Event.__slots__ if not name.startswith("_")]


class Spool:
    """A table in the backlog's scratch file. What does not fit is read from the store again."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._sql = db.execute
        self._sql("CREATE TABLE spool (id TEXT UNIQUE, event BLOB)")
        self._size = 0

    def keep(self, run_id: str, event: Event) -> None:
        if self._size < _MAX_BYTES:
            data = marshal.dumps([getattr(event, name) for name in _FIELDS])
            self._sql("REPLACE INTO spool VALUES (?, ?)", (run_id, data))
            self._size += len(data)

    def take(self, run_id: str) -> Event | None:
        found = self._sql("SELECT rowid, event FROM spool WHERE id = ?", (run_id,)).fetchone()
        if found is None:
            return None
        self._sql("DELETE FROM spool WHERE rowid = ?", found[:1])
        self._size -= len(found[1])
        return Event(*marshal.loads(found[1]))

    def drop_orphans(self) -> None:
        self._sql("DELETE FROM spool WHERE id NOT IN (SELECT id FROM runs)")
        self._size = int(self._sql("SELECT total(length(event)) FROM spool").fetchone()[0])
