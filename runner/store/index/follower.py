"""Keeps a SQLite index in step with the streams. It holds nothing that cannot be rebuilt."""

import asyncio
import logging
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.errors import HookrunnerError, Unavailable
from runner.model.places import Place
from runner.model.usage import Counted
from runner.store import events, results
from runner.store.connection import Store
from runner.store.index.tables import SCHEMA_VERSION, Tables
from runner.store.losses import has_lost
from runner.store.nats import streams
from runner.store.nats.replies import Message

log = logging.getLogger(__name__)

_PAGE = 128
_Add = Callable[[Tables, list[Message]], None]
_FEEDS: list[tuple[str, str, _Add]] = [
    # The journal first: once it says an event was read, that event's runs are all known.
    (streams.JOURNAL, ">", Tables.add_checkpoints),
    (streams.RESULTS, results.EVERY_RESULT, Tables.add_results),
    (streams.EVENTS, ">", Tables.add_events),
    (streams.TRIMS, ">", Tables.apply_trims),
]


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    name = getattr(error, "sqlite_errorname", "")
    damage = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_IOERR_SHORT_READ")
    return name.startswith(damage) or "no such table" in str(error)


class Index:
    """The index's writer.

    It writes on the event loop, a small page at a time, since a thread would fight for the GIL.
    """

    def __init__(self, store: Store, path: Path, store_size: int) -> None:
        self.path = path
        self.rebuilding = False
        self.trouble: str | None = None
        """Why it cannot follow the store, if its own file is the cause."""
        self._store = store
        self._turn = asyncio.Lock()
        self._store_size = store_size
        self._checked_over = -1
        """The connection over which the store was last seen to hold all that the index has read."""
        self._generation = 0
        self._damaged = False
        self._open()

    @property
    def usage(self) -> Counter[str]:
        """The bytes that each tenant's events count for in its quota."""
        return self.tables.usage

    @property
    def last_event(self) -> int:
        return int(self.tables.marks.get(streams.EVENTS, 0))

    @property
    def generation(self) -> int:
        """Changes at each rebuild."""
        return self._generation

    def _open(self, fresh: bool = False) -> None:
        identity = f"{SCHEMA_VERSION}/{self._store.layout.id}"
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        if fresh or not self.path.exists():
            for leftover in self.path.parent.glob(self.path.name + "*"):
                leftover.unlink()
        self._db = sqlite3.connect(self.path)
        try:
            self.tables = Tables(self._db, identity, self._store_size)
            usable = self.tables.marks.get("id") == identity
        except sqlite3.DatabaseError:
            if fresh:
                raise
            usable = False
        self._inode = self.path.stat().st_ino
        self._damaged = False
        self._generation += 1
        if not usable:
            self.rebuild()

    def rebuild(self, why: str = "The index is missing, damaged or of another kind.") -> None:
        log.warning("%s Rebuilding the index.", why)
        self._damaged = True  # until the new one is open, which a full disk may prevent
        self._db.close()
        self._open(fresh=True)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Turn the database's errors into ours, and note damage for the next rebuild.

        A full disk is no damage. Nor is an error from a file that has been replaced meanwhile.
        """
        generation = self._generation
        try:
            yield
        except sqlite3.DatabaseError as error:
            if generation == self._generation and _is_damage(error):
                self._damaged = True
            raise Unavailable(f"The index cannot be used ({error}). Try again shortly.") from None

    def cursor(self, partition: int) -> int:
        """The last event of this partition that a worker is known to have read."""
        if partition == events.NO_PARTITION:
            return 1 << 62  # no worker ever will, so nothing waits there
        return int(self.tables.marks.get(f"cursor.{partition}", 0))

    async def check_against_store(self) -> None:
        """The store may have lost its last writes, or be a backup that is older than the index."""
        connection = self._store.connection
        lost = []
        for stream, _, _ in _FEEDS:
            marks = self.tables.marks
            last_read = Place(marks.get(stream, 0), marks.get(f"{stream}.time"))
            if await has_lost(self._store.wire, stream, last_read):
                lost.append(stream)
        if lost:
            self.rebuild(f"{' and '.join(lost)} lost the last writes, as in a power loss.")
        self._checked_over = connection

    async def follow(self) -> None:
        while True:
            try:
                busy = await self._advance(thorough=False)
            except HookrunnerError:
                busy = False
            await asyncio.sleep(self._store.clock.until_pulse(0.5 if busy else 2))

    async def catch_up(self, patience: float = 2) -> None:
        """Take in all that is stored now, unless that takes too long, as in a rebuild."""
        try:
            async with asyncio.timeout(patience):
                await self._advance(thorough=True)
        except TimeoutError:
            self.rebuilding = True

    async def _advance(self, thorough: bool) -> bool:
        async with self._turn:
            while True:
                with self.guarded():
                    await self._make_usable()
                fresh = self.tables.marks.keys() == {"id"}
                try:
                    with self.guarded():
                        return await self._read_feeds(thorough)
                except Unavailable:
                    if fresh or not self._damaged:
                        raise

    async def _make_usable(self) -> None:
        try:
            if self._damaged or self.path.stat().st_ino != self._inode:
                self.rebuild()
        except FileNotFoundError:
            self.rebuild()
        if self._checked_over != self._store.connection:
            await self.check_against_store()

    async def _read_feeds(self, thorough: bool) -> bool:
        """Says whether anything but a lease's renewal came in."""
        wire = self._store.wire
        busy = False
        for stream, subject, add in _FEEDS:
            newest = None
            while True:
                start = self.tables.marks.get(stream, 0) + 1
                page = await wire.page(stream, subject, start, _PAGE)
                if not page and thorough and (newer := await wire.first(stream, subject, start)):
                    page = [newer]  # the replica that answered lags
                if self._checked_over != self._store.connection:
                    raise Unavailable("The connection to NATS broke. Try again shortly.")
                if page:
                    self._commit(stream, add, page)
                    busy = busy or stream != streams.JOURNAL
                if not page or (len(page) < _PAGE // 8 and not thorough):
                    break
                if thorough:
                    # A busy feed never runs dry, so its end is looked up once.
                    newest = newest or await wire.last(stream, subject)
                    if newest is None or page[-1].seq >= newest.seq:
                        break
        with self._db:
            self.tables.mark_cursors()
        self.rebuilding = False
        return busy

    def _commit(self, stream: str, add: _Add, page: list[Message]) -> None:
        try:
            with self._db:
                add(self.tables, page)
                self.tables.mark({stream: page[-1].seq, f"{stream}.time": page[-1].time})
        except sqlite3.OperationalError as error:  # rolled back, as on a full disk
            self.trouble = (
                f"The index cannot be written ({error}), so listings, quotas and retention stand "
                "still. Make room in the data folder."
            )
            self.tables.load()
            raise
        self.trouble = None

    def note_backlog(self, waiting: list[tuple[str, str, int]], keep_seconds: float) -> None:
        with self.guarded(), self._db:
            self.tables.add_backlog(waiting, self._store.clock.now(), keep_seconds)

    def forget_used(self, counted: Counted) -> None:
        with self.guarded(), self._db:
            self.tables.forget_used(counted)

    def close(self) -> None:
        self._db.close()
