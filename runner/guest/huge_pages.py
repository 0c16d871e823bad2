"""Moves the interpreter's machine code onto huge pages, where the system allows it.

A fork inherits none of a file's pages, and faults each part of the code in again. A huge page that
no file backs is inherited whole.
"""

from __future__ import annotations

import os

from runner.guest.kernel import address_of, call_libc

SIZE = 2 << 20
_READ, _WRITE, _EXECUTE = 1, 2, 4
_PRIVATE_ANONYMOUS = 0x22
_MADV_HUGEPAGE, _MADV_COLLAPSE = 14, 25
_MREMAP_TO_ADDRESS = 3


def span_around(address: int, maps: str) -> range:
    """The whole huge pages among the read-only mappings of one file that adjoin `address`."""
    start = end = 0
    current = ""
    for line in maps.splitlines():
        bounds, access, _, _, inode, *_ = line.split()
        low, high = (int(each, 16) for each in bounds.split("-"))
        file = inode if access in ("r--p", "r-xp") and inode != "0" else ""
        if not file or file != current or low != end:
            if current and start <= address < end:
                break
            start = low
        current, end = file, high
    if not (current and start <= address < end):
        return range(0)
    return range(-(-start // SIZE) * SIZE, end // SIZE * SIZE)


def move_code() -> None:
    """The bytes and their addresses stay the same. Without huge pages, nothing changes."""
    if os.uname().machine != "x86_64":
        return
    with open("/proc/self/maps", errors="replace") as maps:
        span = span_around(address_of("PyEval_EvalCode"), maps.read())
    if not (size := len(span)):
        return
    copy = _aligned_room(size)
    try:
        call_libc("madvise", copy, size, _MADV_HUGEPAGE)
        call_libc("memcpy", copy, span.start, size, gives_address=True)
        call_libc("madvise", copy, size, _MADV_COLLAPSE)  # on small pages, it would slow forks
        call_libc("mprotect", copy, size, _READ | _EXECUTE)
        call_libc("mremap", copy, size, size, _MREMAP_TO_ADDRESS, span.start, gives_address=True)
    except OSError:
        call_libc("munmap", copy, size)


def _aligned_room(size: int) -> int:
    wanted = (0, size + 2 * SIZE, _READ | _WRITE, _PRIVATE_ANONYMOUS, -1, 0)
    mapped = call_libc("mmap", *wanted, gives_address=True)
    start = (mapped // SIZE + 1) * SIZE
    call_libc("munmap", mapped, start - mapped)
    call_libc("munmap", start + size, mapped + 2 * SIZE - start)
    return start
