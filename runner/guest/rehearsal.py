"""Readies a snapshot's memory, since a fork's cost is mostly the pages that it copies."""

from __future__ import annotations

import marshal
import sys

from runner.guest import attempt, channel
from runner.guest.plain import plain

_HANDLER = """
def handler(payload):
    items = payload.event["items"]
    return {"total": sum(item["n"] for item in items), "name": payload.iparams.get("name", [1.5])}
"""
_TIMES = 12  # the interpreter specialises code after eight calls
_fillers: list[bytes] = []


def rehearse() -> None:
    """Go through an attempt's motions, or every fork would fill the interpreter's caches."""
    modules = {"_": ("_", compile(_HANDLER, "_", "exec"), False)}
    job = {
        "code": marshal.dumps((modules, {}, frozenset(), True)),
        "call": "_:handler",
        "body": b'{"items": [{"n": 1}]}',
        "content_type": "",
        "iparams": {},
        "meta": {},
        "seed": "",
        "parse_first": True,
    }
    for _ in range(_TIMES):
        channel.encode(plain(attempt.execute(job), "result"))
        del sys.meta_path[0], sys.modules["_"]


def fill_gaps() -> None:
    """Use up the holes that imports left in the heap, so a fork's objects share a few pages."""
    for size in range(48, 513, 16):
        in_a_row = last = 0
        while in_a_row < 2048 // size + 4 and len(_fillers) < 100_000:
            _fillers.append(filler := bytes(size - sys.getsizeof(b"")))
            in_a_row, last = in_a_row + 1 if id(filler) - last == size else 0, id(filler)
