"""Goes through an attempt's motions in the snapshot, with code and data of its own.

A fork's cost is mostly the pages that it copies, and filling the interpreter's caches would
write to some thirty of them in every fork.
"""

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


def rehearse() -> None:
    modules = {"_": ("_", compile(_HANDLER, "_", "exec"), False)}
    job = {
        "code": marshal.dumps((modules, {}, frozenset(), True)),
        "call": "_:handler",
        "body": b'{"items": [{"n": 1}]}',
        "content_type": "",
        "iparams": {},
        "meta": {},
        "seed": "",
    }
    for _ in range(_TIMES):
        channel.encode(plain(attempt.execute(job), "result"))
        del sys.meta_path[0], sys.modules["_"]
