"""How much of this machine a process may use."""

import os
from collections.abc import Iterator
from pathlib import Path

_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By the controller that /proc names: none in version 2 of cgroups, and `memory` in version 1."""


def memory(root: Path = Path("/")) -> int:
    """The machine's, or the lowest limit of the cgroups that this process is in."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *_cgroup_limits(root)])


def _cgroup_limits(root: Path) -> Iterator[int]:
    for line in _text_of(root / "proc/self/cgroup").splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in _LIMIT_FILES:
            continue
        own = Path(path.lstrip("/"))
        # In a container the group itself may be mounted where the topmost one would be.
        for group in (own, *own.parents):
            file = root / "sys/fs/cgroup" / controller / group / _LIMIT_FILES[controller]
            if (limit := _text_of(file).strip()).isdecimal():
                yield int(limit)


def _text_of(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
