"""What a bad day does to a NATS server's files: a power loss, and a full disk."""

import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

_HAS_HEADERS = 1 << 31
_TOMBSTONE = 1 << 62
_ERASED = 1 << 63


def cut_tail(store_dir, stream, keep):
    """Take off all that a stopped server wrote to a stream after the message numbered `keep`.

    A block file is a row of records. Each starts with its length and its sequence number.
    """
    [folder] = Path(store_dir).glob(f"jetstream/*/streams/{stream}/msgs")
    is_cut = False
    for block in sorted(folder.glob("*.blk"), key=lambda path: int(path.stem)):
        if is_cut:
            block.unlink()
            continue
        data = block.read_bytes()
        offset = 0
        while offset < len(data) and not is_cut:
            length = int.from_bytes(data[offset : offset + 4], "little") & ~_HAS_HEADERS
            seq = int.from_bytes(data[offset + 4 : offset + 12], "little")
            if not length or (not seq & _TOMBSTONE and seq & ~_ERASED > keep):
                block.write_bytes(data[:offset])
                is_cut = True
            offset += length


@contextmanager
def small_disk(folder, size="256m"):
    """A file system of its own at `folder`. The test is skipped where none can be mounted."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    mounting = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=1777", "tmpfs", folder]
    if subprocess.run(mounting, capture_output=True).returncode:
        pytest.skip("a full disk takes a file system of its own, and mounting one needs root")
    try:
        yield Path(folder)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk):
    """Leave no room on a `small_disk`."""
    assert disk.is_mount()
    filler = disk / "filler"
    try:
        with filler.open("wb", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(1 << 20))
        yield
    finally:
        filler.unlink()
