"""Rate limits, each of which is kept in one process's memory."""

import time
from collections.abc import Hashable


class Buckets:
    """Leaky buckets: each use adds one, and each drains by `rate` a second and holds `burst`."""

    def __init__(self) -> None:
        self._levels: dict[Hashable, tuple[float, float]] = {}
        """Each one's level, and when that was."""

    def take(self, key: Hashable, rate: float, burst: float) -> bool:
        now = time.monotonic()
        level, since = self._levels.get(key, (0.0, now))
        level = max(0.0, level - (now - since) * rate)
        has_room = level + 1 <= burst
        self._levels[key] = (level + 1 if has_room else level, now)
        return has_room
