"""Takes the last moments' writes off a stopped server's streams, and says what they held."""

import json
import struct
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.faults.guarantees import Cut, Key
from benchmarks.faults.history import Record, Stored
from benchmarks.faults.workload import ORDERED
from runner.store.nats.adapter import read_headers
from runner.store.nats.replies import Message
from runner.store.nats.streams import EVENTS, RESULTS, STATE
from tests.store.damage import cut_tail

_HEAD = struct.Struct("<IQQH")
"""A record's length, its sequence number, its time, and the length of its subject."""
_CHECKSUM = 8
_HAS_HEADERS = 1 << 31
_NOT_A_MESSAGE = 3 << 62
"""The bits of a sequence number that mark a tombstone, or a message that was erased."""


def _messages(block: bytes) -> Iterator[Message]:
    offset = 0
    while offset + _HEAD.size <= len(block):
        flagged_length, seq, nanoseconds, subject_length = _HEAD.unpack_from(block, offset)
        end = offset + (flagged_length & ~_HAS_HEADERS)
        if end == offset or end > len(block):  # a write that was broken off
            return
        content = block[offset + _HEAD.size : end - _CHECKSUM]
        offset = end
        if not seq or seq & _NOT_A_MESSAGE:
            continue
        subject = content[:subject_length].decode()
        data = content[subject_length:]
        headers = {}
        if flagged_length & _HAS_HEADERS:
            headers_end = 4 + int.from_bytes(data[:4], "little")
            headers = read_headers(data[4:headers_end])
            data = data[headers_end:]
        yield Message(subject, seq, nanoseconds // 1000 / 1e6, headers, data)


def _written_since(store_dir: Path, stream: str, since: float) -> list[Message]:
    blocks = store_dir.glob(f"jetstream/*/streams/{stream}/msgs/*.blk")
    # A file's time is coarser than a message's, and may be a little behind it.
    recent = [block for block in blocks if block.stat().st_mtime > since - 1]
    messages = [x for block in recent for x in _messages(block.read_bytes()) if x.time > since]
    return sorted(messages, key=lambda message: message.seq)


def _ordered_keys(writes: list[Message]) -> Iterator[Key]:
    for write in writes:
        tenant = write.subject.split(".")[2]
        app, _, key = json.loads(write.data)["key"].partition("/")
        if app == ORDERED:
            yield tenant, key


def lose_writes(store_dir: Path, since: dict[str, float]) -> tuple[Cut, dict[str, int]]:
    """Each stream loses what it stored after its time. Also gives how many messages each lost."""
    lost = {stream: _written_since(store_dir, stream, since[stream]) for stream in since}
    for stream, messages in lost.items():
        if messages:
            cut_tail(store_dir, stream, keep=messages[0].seq - 1)
    records = map(Record.of, lost.get(RESULTS, []))
    cut = Cut(
        time=time.time(),
        events=[Stored.of(message) for message in lost.get(EVENTS, [])],
        finals=[record for record in records if record.is_final],
        state=set(_ordered_keys(lost.get(STATE, []))),
    )
    return cut, {stream: len(messages) for stream, messages in lost.items()}
