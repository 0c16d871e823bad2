"""Says whether another run may start now: by its installation, the free slots and the CPU's load.

The fewer runs a tenant has, the more of the slots are open to it. So tenants whose runs hang cannot
fill them all, and one that comes later still gets its share.

A *quiet* tenant, with only a few runs in hand, has slots and a share of the CPU that busy ones
cannot take. A *busy* one always gets one run, and more only while the CPU has room, since hundreds
of spinning handlers would all just time out.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from runner.clock import Clock
from runner.model.runs import Lane
from runner.store.catalog import Catalog
from runner.worker.slot import Slot

LOOK_SECONDS = 0.01
_STARTING_PER_CORE = 8
_STARTING_SECONDS = 0.25
_BUSY_SHARE = 7 / 8
"""Of the slots, for busy tenants."""
_FAIR_SHARE = 13 / 16
"""Of the slots, for a tenant's further runs while it has less than an even part of the next."""
_EXTRA_SHARE = 5 / 8
"""Of the slots, for any tenant's further runs."""


def concurrency_of(lane: Lane, catalog: Catalog, ceiling: int) -> int:
    """How many of an installation's handlers may run at once, as things stand."""
    installed = catalog.installed(lane)
    if installed is None:
        return ceiling  # its runs only have to be ended
    installation, version = installed
    if catalog.is_stopped(installation) or version.unknown_keys:
        return 0
    return min(version.manifest.limits.concurrency, ceiling)


@dataclass(slots=True)
class _Class:
    """The runs of the quiet tenants, or those of the busy ones."""

    max_slots: int
    starting: set[Slot] = field(default_factory=set)
    """Young runs, which are taken to want the CPU until they are seen not to."""
    ended_since_look: int = 0


class Admission:
    def __init__(self, slots: int, cores: int, clock: Clock) -> None:
        self.max_starting = _STARTING_PER_CORE * cores
        self._max_with_extras = slots * _EXTRA_SHARE
        self._max_with_fair_extras = slots * _FAIR_SHARE
        self._clock = clock
        self._classes = {True: _Class(slots), False: _Class(max(1, int(slots * _BUSY_SHARE)))}
        """By whether they are quiet."""
        self._admitted: set[Slot] = set()
        self._spinning: set[Slot] = set()
        """Runs that are no longer young, and still want the CPU."""

    def has_room(self, quiet: bool) -> bool:
        runs = self._classes[quiet]
        return len(self._admitted) < runs.max_slots and len(runs.starting) < self.max_starting

    def has_room_for_extra(self, quiet: bool, running: int, tenants: int) -> bool:
        """For a tenant that has `running` runs already, as one of `tenants` that have any."""
        load = len(self._classes[False].starting) + len(self._spinning)
        if not quiet and load >= self.max_starting:
            return False
        is_under_its_share = running < self._max_with_extras / tenants
        slots = self._max_with_fair_extras if is_under_its_share else self._max_with_extras
        return len(self._admitted) < slots

    def is_starting(self, slot: Slot) -> bool:
        return slot in self._classes[slot.quiet].starting

    def count_starting(self, quiet: bool, without: Collection[Slot]) -> int:
        return len(self._classes[quiet].starting.difference(without))

    def admit(self, slot: Slot) -> None:
        self._admitted.add(slot)
        self._classes[slot.quiet].starting.add(slot)

    def stop_counting(self, slot: Slot) -> None:
        """The run keeps its slot, but is no longer counted as a start."""
        self._classes[slot.quiet].starting.discard(slot)

    def release(self, slot: Slot) -> None:
        self.stop_counting(slot)
        self._admitted.discard(slot)
        self._spinning.discard(slot)
        self._classes[slot.quiet].ended_since_look += 1

    @property
    def seconds_between_looks(self) -> float:
        return LOOK_SECONDS * (1 + len(self._admitted) / 16)  # more runs take longer to look at

    def look_at_cpu(self, ended: Collection[Slot]) -> None:
        """Stop counting the runs that sleep, or wait for a call, as load on the CPU."""
        now = self._clock.monotonic()
        youngest = {quiet: self._youngest_to_look_at(quiet) for quiet in (True, False)}
        for runs in self._classes.values():
            runs.ended_since_look = 0
        self._spinning.clear()
        for slot in self._admitted:
            age = now - slot.began
            if age < youngest[slot.quiet] or slot in ended:
                continue
            if not slot.wants_cpu():
                self.stop_counting(slot)
            elif age > _STARTING_SECONDS:
                self.stop_counting(slot)
                if slot.has_sandbox:
                    self._spinning.add(slot)

    def _youngest_to_look_at(self, quiet: bool) -> float:
        """Each look reads /proc. While runs end briskly, young ones are only in line for a core."""
        brisk = self._classes[quiet].ended_since_look >= self.max_starting // 4
        return _STARTING_SECONDS / 2 if brisk else 2 * LOOK_SECONDS
