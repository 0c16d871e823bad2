"""The time and the memory that the costliest bodies take to read, at the limit of 25 MiB.

Each is read in a process of its own, as a source with `type_from` reads a genuine delivery. Memory
is that process's peak, from before the body was made.
"""

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from benchmarks.report import Plan, Report
from runner.guest.body import FORM
from runner.ingress.delivery import Delivery
from runner.model.events import MAX_BODY

_MULTIPART = "multipart/form-data; boundary=b"
_PART = b"--b\r\nContent-Disposition: form-data; name=a"
_END = b"\r\n--b--\r\n"


def _filled(unit: bytes, size: int, start: bytes = b"", end: bytes = b"") -> bytes:
    return b"".join([start, unit * ((size - len(start) - len(end)) // len(unit)), end])


_CASES: dict[str, tuple[str, Callable[[int], bytes]]] = {
    "One file": (_MULTIPART, lambda n: _filled(b"\xff", n, _PART + b";filename=a\r\n\r\n", _END)),
    "A file of near boundaries": (
        _MULTIPART,
        lambda n: _filled(b"\n--bx", n, _PART + b";filename=a\r\n\r\n", _END),
    ),
    "Empty parts": (_MULTIPART, lambda n: _filled(_PART + b"\r\n\r\n\r\n", n)),
    "Parts with the longest headers": (
        _MULTIPART,
        lambda n: _filled(_PART + b";a=1" * 2000 + b"\r\n\r\n\r\n", n, end=_END),
    ),
    "Parts with unclosed quotes": (
        _MULTIPART,
        lambda n: _filled(_PART + b'; a="' + b'\\";a=\\"' * 1000 + b"\r\n\r\n\r\n", n, end=_END),
    ),
    "A form of escapes": (FORM, lambda n: _filled(b"%E9", n, b"charset=latin-1&a=")),
    "A form of empty fields": (FORM, lambda n: _filled(b"a&", n)),
    "Lines of JSON, of one digit each": ("application/json", lambda n: _filled(b"1\n", n)),
    "A JSON array of empty arrays": ("text/plain", lambda n: _filled(b"[],", n, b"[", b"1]")),
    "Nothing but open brackets": ("text/plain", lambda n: _filled(b"[", n)),
}


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def _read(name: str, size: int) -> tuple[float, float]:
    content_type, make = _CASES[name]
    before = _peak_bytes()
    body = make(size)
    delivery = Delivery("POST", "", {}, body, body, content_type)
    began = time.perf_counter()
    delivery.find_in_any_body("kind")
    return time.perf_counter() - began, (_peak_bytes() - before) / len(body)


async def measure(plan: Plan, report: Report) -> None:
    size = min(MAX_BODY, plan.size(MAX_BODY, 1 << 16))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in _CASES:
            rounds = [pool.submit(_read, name, size).result() for _ in range(plan.rounds)]
            seconds, factors = zip(*rounds, strict=True)
            report.figure(f"{name}: time", seconds, "s", under=10)
            report.figure(f"{name}: memory", factors, "times its size", under=32)
