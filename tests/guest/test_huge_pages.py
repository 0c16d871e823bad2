import subprocess
import sys

import pytest

from runner.guest.huge_pages import span_around

MAPS = """\
00100000-00200000 r--p 00000000 fe:00 11 /lib/other.so
00200000-00300000 r--p 00000000 fe:00 22 /lib/lib python.so
00300000-00500000 r-xp 00100000 fe:00 22 /lib/lib python.so
00500000-00700000 r--p 00300000 fe:00 22 /lib/lib python.so
00700000-00a00000 rw-p 00500000 fe:00 22 /lib/lib python.so
00a00000-00e00000 r-xp 00000000 00:00 0
00f00000-01100000 r-xp 00000000 fe:00 33 /lib/gap.so
01200000-01500000 r--p 00000000 fe:00 33 /lib/gap.so
"""
MOVE = """
import ctypes
from runner.guest import huge_pages, kernel
address = kernel.address_of("PyEval_EvalCode")
span = huge_pages.span_around(address, open("/proc/self/maps").read())
before = ctypes.string_at(span.start, len(span))
def writable_code():  # on some builds, ctypes has a page of it
    return {line for line in open("/proc/self/maps") if line.split()[1].startswith("rwx")}
already = writable_code()
huge_pages.move_code()
assert ctypes.string_at(span.start, len(span)) == before
print(sorted(writable_code() - already))
"""


@pytest.mark.parametrize(
    ("address", "span"),
    [
        (0x400000, range(0x200000, 0x600000)),
        (0x180000, range(0)),
        (0x800000, range(0)),
        (0xB00000, range(0)),
        (0xF80000, range(0)),
        (0x1300000, range(0x1200000, 0x1400000)),
        (0x9000000, range(0)),
    ],
)
def test_only_whole_huge_pages_of_one_files_read_only_part_are_moved(address, span):
    assert span_around(address, MAPS) == span


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these pages")
def test_the_code_is_the_same_afterwards_and_none_of_it_is_writable():
    done = subprocess.run([sys.executable, "-c", MOVE], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("[]\n", "")
