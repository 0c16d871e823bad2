"""Moves the interpreter's machine code onto huge pages, where the system allows it.

A fork inherits none of a file's pages, and faults each part of the code in again. A huge page that
no file backs is inherited whole.
"""

from __future__ import annotations

import os

from runner.guest.kernel import address_of, call_libc

SIZE = 2 << 20
_READ = 1
_WRITE = 2
_EXECUTE = 4
_PRIVATE_ANONYMOUS = 0x22
_MADV_HUGEPAGE = 14
_MADV_COLLAPSE = 25
_MREMAP_TO_ADDRESS = 3


def span_around(address: int, maps: str) -> range:
    """The whole huge pages among the read-only mappings of one file that adjoin `address`."""
    # The stretch of adjoining mappings that is being read, and the inode of its file.
    start = end = 0
    stretch_file = ""
    for line in maps.splitlines():
        bounds, access, _, _, inode, *_ = line.split()
        low, high = (int(bound, 16) for bound in bounds.split("-"))
        is_read_only_file = access in ("r--p", "r-xp") and inode != "0"
        extends_stretch = is_read_only_file and inode == stretch_file and low == end
        if not extends_stretch:
            if stretch_file and start <= address < end:
                break
            start = low
        stretch_file = inode if is_read_only_file else ""
        end = high
    if not (stretch_file and start <= address < end):
        return range(0)
    return range(_round_down(start + SIZE - 1), _round_down(end))


def _round_down(address: int) -> int:
    return address - address % SIZE


def move_code() -> None:
    """Replace the code with a copy at the same address. Without huge pages, nothing changes."""
    if os.uname().machine != "x86_64":
        return
    with open("/proc/self/maps", errors="replace") as maps:
        span = span_around(address_of("PyEval_EvalCode"), maps.read())
    size = len(span)
    if not size:
        return
    copy = _aligned_room(size)
    try:
        call_libc("madvise", copy, size, _MADV_HUGEPAGE)
        call_libc("memcpy", copy, span.start, size, gives_address=True)
        # This fails unless the copy gets huge pages. A copy on small pages would slow forks.
        call_libc("madvise", copy, size, _MADV_COLLAPSE)
        call_libc("mprotect", copy, size, _READ | _EXECUTE)
        call_libc("mremap", copy, size, size, _MREMAP_TO_ADDRESS, span.start, gives_address=True)
    except OSError:
        call_libc("munmap", copy, size)


def _aligned_room(size: int) -> int:
    """Map `size` bytes that start on a huge page, by mapping more and trimming both ends."""
    wanted = (0, size + 2 * SIZE, _READ | _WRITE, _PRIVATE_ANONYMOUS, -1, 0)
    mapped = call_libc("mmap", *wanted, gives_address=True)
    start = _round_down(mapped) + SIZE
    call_libc("munmap", mapped, start - mapped)
    call_libc("munmap", start + size, mapped + 2 * SIZE - start)
    return start
