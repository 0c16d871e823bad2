"""Makes an attempt reproducible: its random numbers always, and its clock when played back."""

from __future__ import annotations

import os
import sys
import time
from _thread import get_ident
from itertools import count

from runner.guest import current
from runner.guest.modules import stand_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_READS_BEFORE_TICKING = 10_000
"""A stopped clock that is read more often starts to move, so that a loop waiting on it ends."""
_TICK_SECONDS = 0.001

_draws: dict[str, count[int]] = {}
_generators: list[Any] = []
"""Those that packages made as the snapshot loaded them. Every fork has the same state of each."""


def seed_random(random: Any) -> None:
    if current.seed:
        random.seed(int(current.seed, 16))


def find_generators() -> None:
    import gc
    import random

    _generators.extend(each for each in gc.get_objects() if type(each) is random.Random)


def find_generators_of_import() -> None:
    """After an import that many attempts may share. The snapshot's are frozen, and unseen."""
    if "random" not in sys.modules:
        return
    import gc

    kinds = [sys.modules["random"].Random]
    if numpy_random := sys.modules.get("numpy.random"):
        kinds += [numpy_random.BitGenerator, numpy_random.RandomState]
    wanted = tuple(kinds)
    _generators.extend(each for each in gc.get_objects() if issubclass(type(each), wanted))


def seed(text: str) -> None:
    """Give this attempt its own sequence from `random`, and from each generator that is known."""
    current.seed = text
    if _draws:
        _draws.clear()
    if "random" not in sys.modules:
        return
    for generator in _generators:
        if isinstance(generator, sys.modules["random"].Random):
            generator.seed(draw("packages", 16))
        elif hasattr(generator, "set_state"):  # numpy's RandomState, which may hold a drawn value
            generator.set_state(generator.get_state(legacy=False) | {"has_gauss": 0})
        else:  # numpy's BitGenerator, with the sequence that its children are seeded from
            generator.__init__(list(draw("packages", 16)))
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(list(draw("packages", 16)))
    seed_random(sys.modules["random"])


def states() -> list[Any]:
    """Of the generators that `seed` seeds."""
    if "random" not in sys.modules:
        return []
    found = [each.getstate() for each in (sys.modules["random"], *_generators)]
    if numpy_random := sys.modules.get("numpy.random"):
        _, keys, *place = numpy_random.get_state()
        found.append((bytes(keys), place))
    return found


def draw(purpose: str, size: int) -> bytes:
    """The next bytes that the seed gives. Each purpose has a sequence of its own."""
    from _blake2 import blake2b

    data = b""
    while len(data) < size:
        number = next(_draws.setdefault(purpose, count(1)))  # one step, so threads never share one
        data += blake2b(f"{current.seed}/{purpose}/{number}".encode()).digest()
    return data[:size]


def seed_uuid(uuid: Any) -> None:
    unseeded = uuid.uuid4

    def uuid4() -> Any:
        return uuid.UUID(bytes=draw("uuid", 16), version=4) if current.seed else unseeded()

    uuid.uuid4 = uuid4


def pin(start: float) -> None:
    """For playback only: stop the clock at `start`, and derive even `secrets` from the seed."""
    import ctypes
    import datetime
    import gc
    import random

    now = start
    reads = 0
    main_thread = get_ident()
    real_sleep = time.sleep

    def clock() -> float:
        nonlocal now, reads
        reads += 1
        if reads > _READS_BEFORE_TICKING:
            now += _TICK_SECONDS
        return now

    def sleep(seconds: float) -> None:
        nonlocal now
        threading = sys.modules.get("threading")
        if threading and get_ident() != main_thread and threading.current_thread().daemon:
            real_sleep(seconds)  # a package's timer would otherwise race the clock ahead
        else:
            now += seconds

    def at_clock(function: Any) -> Any:
        return lambda seconds=None: function(clock() if seconds is None else seconds)

    strftime = time.strftime
    asctime = time.asctime
    stopped: dict[str, Any] = {
        "time": clock,
        "time_ns": lambda: int(clock() * 1e9),
        "sleep": sleep,
        "gmtime": at_clock(time.gmtime),
        "localtime": at_clock(time.localtime),
        "ctime": at_clock(time.ctime),
        "asctime": lambda when=None: asctime(when or time.localtime()),
        "strftime": lambda pattern, when=None: strftime(pattern, when or time.localtime()),
    }
    vars(time).update({name: stand_in(name, function) for name, function in stopped.items()})
    vars(os)["urandom"] = vars(random)["_urandom"] = lambda size: draw("urandom", size)
    # A subclass would change reprs and validation, so the class itself is changed, through the
    # dict behind its read-only `vars`.
    namespace = gc.get_referents(vars(datetime.datetime))[0]
    namespace.update(
        now=classmethod(lambda cls, tz=None: cls.fromtimestamp(clock(), tz)),
        utcnow=classmethod(lambda cls: cls.now(datetime.UTC).replace(tzinfo=None)),
    )
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime.datetime))
