"""A hundred thousand unruly attempts, of which none sees a trace of another."""

import asyncio
import random
from collections import Counter, defaultdict

import psutil
import uvloop

from runner.sandbox import reuse
from runner.sandbox.executor import Executor
from runner.sandbox.job import AppNeeds
from tests.rewinding import needs_rewinding
from tests.sandbox.installation import Installation

ATTEMPTS = 100_000
AT_ONCE = 4
MISCHIEF = {
    "nothing": 9000,
    "fail": 400,
    "dirty": 400,
    "map": 60,
    "unmap": 20,
    "descriptor": 60,
    "thread": 30,
    "file": 20,
    "leave_a_thread": 3,
    "crash": 1,
}
"""How often each is done. Every attempt also changes globals, and draws from each random source."""
CODE = """
import ctypes, mmap, os, random, ssl, threading, time, uuid
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
libc = ctypes.CDLL(None)
seen = {}
block = bytearray(b"." * (1 << 20))
mapped = mmap.mmap(-1, 1 << 16, mmap.MAP_PRIVATE)
mapped[-1] = 7

def nothing(number): pass
def fail(number): raise KeyError(number)
def dirty(number):
    block[number % 256 * 4096] = 0
    seen["objects"] = [str(each) for each in range(number % 3000)]
def map(number): seen["map"] = bytearray(b"x" * (number % 4000 << 10))
def unmap(number): mapped.close()
def descriptor(number): seen["pipe"] = os.pipe()
def thread(number):
    started = threading.Thread(target=dirty, args=[number])
    started.start()
    started.join()
def file(number): open(str(number), "w").write("left")
def leave_a_thread(number): threading.Thread(target=time.sleep, args=[9], daemon=True).start()
def crash(number): ctypes.string_at(0)

def act(payload):
    name, number = payload.event
    free = os.dup(0)
    traces = [len(seen), block[::4096].count(0), mapped[-1], os.listdir(), threading.active_count()]
    drawn = [random.getrandbits(62), uuid.uuid4().int >> 66, int.from_bytes(os.urandom(7))]
    drawn.append(int.from_bytes(ssl.RAND_bytes(7)) if number % 8 == 0 else -number - 1)
    seen[number] = mapped[-1] = 0
    globals()[name](number)
    return traces, free, drawn
"""


async def make_attempts():
    chance = random.Random(23)
    plan = iter(enumerate(chance.choices(list(MISCHIEF), list(MISCHIEF.values()), k=ATTEMPTS)))
    endings = Counter()
    drawn = set()
    free_descriptors = defaultdict(set)
    sizes = []

    async def work(installation):
        for number, name in plan:
            outcome = await installation.run([name, number])
            endings[name, outcome.error and outcome.error.kind] += 1
            endings["rewound"] += outcome.was_rewound
            if outcome.error is None:
                pid, (traces, free, values) = outcome.result
                assert traces == [0, 0, 7, [], 1], (number, name)
                assert drawn.isdisjoint(values)
                drawn.update(values)
                free_descriptors[pid].add(free)
            if number % 5000 == 4999:
                sizes.append(executor.rewinders.held / max(len(executor.rewinders), 1))

    async with Executor(guarded=False, cores=2) as executor:
        needs = AppNeeds(extended=True)
        installation = await Installation.of(executor, CODE, needs=needs, background=True)
        descriptors_before = psutil.Process().num_fds()
        await asyncio.gather(*(work(installation) for _ in range(AT_ONCE)))
        assert psutil.Process().num_fds() < descriptors_before + 30
    assert {len(each) for each in free_descriptors.values()} == {1}
    return endings, sizes


@needs_rewinding
def test_no_attempt_sees_a_trace_no_random_value_repeats_and_memory_does_not_grow(monkeypatch):
    monkeypatch.setattr(reuse, "_FIRST_SETBACK_SECONDS", 0)
    endings, sizes = uvloop.run(make_attempts())

    expected = dict.fromkeys(MISCHIEF) | {"fail": "runtime", "crash": "internal"}
    assert endings.pop("rewound") > 0.99 * ATTEMPTS
    assert set(endings) == set(expected.items())
    assert endings.total() == ATTEMPTS
    assert max(sizes[10:]) < 1.25 * max(sizes[:10])
