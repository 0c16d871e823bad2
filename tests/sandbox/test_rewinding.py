"""A process that rewinds gives each attempt a fresh state, or is discarded. No language layer."""

import asyncio
import os
import signal

import pytest

from runner.sandbox.executor import Executor
from runner.sandbox.job import AppNeeds, DataFiles
from tests.rewinding import needs_rewinding
from tests.sandbox.bench import Paused, gone
from tests.sandbox.installation import Installation, state_of

pytestmark = needs_rewinding
EXTENDED = AppNeeds(extended=True)
PRELUDE = """
import ctypes, decimal, fcntl, gc, json, logging, mmap, os, resource, signal, socket, sys
import tempfile, threading, time, warnings
from concurrent.futures import ThreadPoolExecutor
libc = ctypes.CDLL(None)
pool = ThreadPoolExecutor(3)
seen = []
block = bytearray(3 << 20)
def act(payload):
    before = repr(eval(payload.event["look"]))
    exec(payload.event["change"], globals())
    return before, repr(eval(payload.event["look"]))
def size():
    return len(block) if "block" in globals() else None
"""
UNDONE = {
    "a global": ("seen", "seen.append(1)"),
    "a patched module": ("json.dumps(1)", "json.dumps = lambda _: 'patched'"),
    "an extension that was loaded": ("'cmath' in sys.modules", "__import__('cm' + 'ath').sqrt(4)"),
    "the decimal context": ("decimal.getcontext().prec", "decimal.getcontext().prec = 3"),
    "the environment": ("os.environ.get('A')", "os.environ['A'] = 'b'"),
    "libc's environment": ("bool(libc.getenv(b'A'))", "os.putenv('A', 'b')"),
    "a log level": ("logging.root.level", "logging.root.setLevel(50)"),
    "the recursion limit": ("sys.getrecursionlimit()", "sys.setrecursionlimit(90)"),
    "many pages": ("block.count(7)", "block[::4096] = [7] * 768"),
    "more pages than are listed": ("'big' in globals()", "big = b'x' * (40 << 20)"),
    "memory that was freed": ("size()", "del block"),
    "memory that was moved": ("size()", "block.extend(bytes(30 << 20))"),
    "a descriptor": ("os.close(fd := os.dup(0)) or fd", "kept = os.pipe()"),
    "a file": ("os.listdir()", "open('a', 'w').write('b')"),
    "a folder": ("os.listdir()", "os.makedirs('a/b/c')"),
    "blocked signals": ("signal.pthread_sigmask(0, [])", "signal.pthread_sigmask(0, [10])"),
    "a thread that was joined": (
        "seen",
        "(thread := threading.Thread(target=seen.append, args=[1])).start(); thread.join()",
    ),
    "a pool whose threads are idle": ("len(pool._threads) > 0", "list(pool.map(abs, range(9)))"),
    "the CPU time of its thread": (
        "time.thread_time() > 0.1",
        "while time.thread_time() <= 0.1: pass",
    ),
    "the soft limit on memory": (
        "resource.getrlimit(resource.RLIMIT_AS)",
        "resource.setrlimit(resource.RLIMIT_AS, (resource.getrlimit(resource.RLIMIT_AS)[1],) * 2)",
    ),
}
DISCARDED_FOR = {
    "a thread that runs on": "threading.Thread(target=time.sleep, args=[9], daemon=True).start()",
    "a pool that still works": "pool.submit(time.sleep, 9)",
    "a bare thread": "__import__('_thread').start_new_thread(time.sleep, (9,))",
    "a signal's handler": "signal.signal(signal.SIGUSR1, print)",
    "a lowered limit": "resource.setrlimit(resource.RLIMIT_NOFILE, (99, 99))",
    "a lowered priority": "os.setpriority(os.PRIO_PROCESS, 0, 19)",
    "another working folder": "os.chdir('/')",
    "another umask": "os.umask(0o777)",
    "a closed descriptor": "os.close(0)",
    "a replaced descriptor": "os.dup2(os.pipe()[0], 1)",
    "code that was made writable": (
        "page = ctypes.cast(libc.getpwent, ctypes.c_void_p).value & ~4095\n"
        "assert libc.mprotect(ctypes.c_void_p(page), 4096, 7) == 0"
    ),
    "a violation that was caught": (
        "try: sys.modules['runner.guest.guards'].refuse('no')\nexcept Exception: pass"
    ),
}


@pytest.fixture(scope="module")
def loop():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture(scope="module")
def executor(loop):
    opened = Executor(guarded=False, cores=2)
    yield opened
    loop.run(opened.close())


@pytest.fixture
def busy(loop, executor):
    """Gives an installation, and the ID of its process."""

    def busy(code=PRELUDE, needs=EXTENDED, **options):
        # In the background, a slow attempt does not cost its process by lowering its priority.
        opening = Installation.of(executor, code, needs=needs, background=True, **options)
        installation = loop.run(opening)
        return installation, loop.run(installation.make_busy())

    async def retire():
        executor.rewinders.retire(lambda _: True)

    yield busy
    loop.run(retire())


@pytest.mark.parametrize("what", UNDONE)
def test_the_next_attempt_in_the_process_sees_nothing_of(loop, busy, what):
    installation, pid = busy()
    look, change = UNDONE[what]
    outcomes = [loop.run(installation.run({"look": look, "change": change})) for _ in range(3)]

    assert [outcome.error for outcome in outcomes] == [None] * 3
    assert [outcome.result for outcome in outcomes] == [[pid, outcomes[0].result[1]]] * 3
    before, after = outcomes[0].result[1]
    assert before != after


@pytest.mark.parametrize("what", DISCARDED_FOR)
def test_the_attempt_succeeds_and_its_process_is_discarded_after(loop, busy, what):
    installation, pid = busy()

    outcome = loop.run(installation.run({"look": "1", "change": DISCARDED_FOR[what]}))

    assert outcome.result == [pid, ["1", "1"]]
    assert loop.run(gone(pid))


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ("time.sleep(9)", "timeout"),
        ("bytearray(900 << 20)", "memory"),
        ("os.write(sys.modules['runner.guest.channel'].fd, bytes(8))", "security"),
        ("ctypes.string_at(0)", "internal"),
    ],
)
def test_a_process_is_discarded_after_a_failure_that_is_not_ordinary(loop, busy, change, kind):
    installation, pid = busy()

    outcome = loop.run(installation.run({"look": "1", "change": change}, timeout=0.5))

    assert (outcome.error.kind, outcome.was_rewound) == (kind, True)
    assert loop.run(gone(pid))
    assert loop.run(installation.run(None)).success


def test_an_exception_costs_no_process(loop, busy):
    installation, pid = busy()
    failed = loop.run(installation.run({"look": "1", "change": "seen.append(1); 1 / 0"}))
    assert failed.error.message.startswith("ZeroDivisionError")
    assert loop.run(installation.run({"look": "seen", "change": ""})).result == [pid, ["[]", "[]"]]


def test_no_byte_of_an_earlier_event_or_result_is_left_in_memory(loop, busy):
    installation, pid = busy("""
        def act(payload):
            text = payload.event * 1000
            return [text, len(bytearray(text, "ascii") * 100)]
    """)
    mark = b"an-earlier-event"

    def holds_mark():
        found = False
        with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", 0) as memory:
            for line in maps:
                if " rw" in line:
                    start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
                    found |= mark in os.pread(memory.fileno(), end - start, start)
        return found

    if os.geteuid() != 0:
        pytest.skip("only root is sure to be allowed to read a sandbox's memory")
    loop.run(installation.value(mark.decode()))
    loop.run(installation.value("another"))  # by which time it has finished rewinding
    assert not holds_mark()
    mark = b"def act(payload)"  # which shows that the search works
    assert holds_mark()


def test_each_attempt_has_all_of_its_cpu_time_and_is_counted_only_its_own(loop, busy):
    installation, pid = busy(cpu=1)
    spin = "while time.process_time() < {}: pass"
    event = {"look": "1", "change": spin.format(0.4)}
    outcomes = [loop.run(installation.run(event, cpu=0.6)) for _ in range(3)]

    assert [outcome.result[0] for outcome in outcomes] == [pid] * 3
    assert all(350 < outcome.cpu_ms < 600 for outcome in outcomes)
    over = loop.run(installation.run({"look": "1", "change": spin.format(9)}, cpu=0.2))
    assert "CPU time limit" in over.error.message


def test_each_attempt_has_all_of_its_memory_and_no_more(loop, busy):
    installation, pid = busy(memory=64 << 20)
    take = "kept = bytearray({} << 20)"
    for _ in range(3):
        assert loop.run(installation.run({"look": "1", "change": take.format(52)})).result[0] == pid
    assert (
        loop.run(installation.run({"look": "1", "change": take.format(72)})).error.kind == "memory"
    )


def test_the_data_files_are_back_after_an_attempt_has_removed_them(loop, busy):
    installation, pid = busy(needs=AppNeeds(data=DataFiles.of({"map.json": b"{}"})))
    event = {"look": "sorted(os.listdir())", "change": "os.unlink('map.json'); os.rmdir('.tmp')"}
    for _ in range(2):
        assert loop.run(installation.run(event)).result == [pid, ["['.tmp', 'map.json']", "[]"]]


def test_files_over_the_limit_fail_the_attempt_that_left_them(loop, busy):
    installation, _ = busy()
    change = "for name in 'ab': open(name, 'w').truncate(400 << 20)"
    assert loop.run(installation.run({"look": "1", "change": change})).error.kind == "output"


RANDOM = """
import ctypes, os, random, secrets, ssl, tempfile, uuid
context = ssl.create_default_context()
libc = ctypes.CDLL(None)
def act(payload):
    made = random.Random()
    values = [random.random(), made.random(), uuid.uuid4(), secrets.token_hex(), os.urandom(16)]
    values += [ssl.RAND_bytes(16), tempfile.mktemp()[-8:], (libc.rand(), libc.rand())]
    return [repr(value) for value in [*values, (libc.lrand48(), libc.lrand48())]]
"""


@pytest.mark.parametrize("import_once", [False, True])
def test_no_random_source_repeats_itself(loop, busy, import_once):
    drawn_at_import = "ssl.RAND_bytes(1); tempfile.mktemp(); random.random()\n" * import_once
    installation, pid = busy(RANDOM + drawn_at_import, import_once=import_once)
    outcomes = [loop.run(installation.run()) for _ in range(5)]

    assert {outcome.result[0] for outcome in outcomes} == {pid}
    for values in zip(*(outcome.result[1] for outcome in outcomes), strict=True):
        assert len(set(values)) == 5, values


def test_memory_that_a_fork_would_find_wiped_is_wiped(loop, busy):
    """glibc keeps the state of `getrandom` in such memory."""
    installation, _ = busy("""
        import mmap
        state = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE)
        state.madvise(18)  # MADV_WIPEONFORK
        state[0] = 1
        def act(payload):
            state[0] += 5
            return state[0]
    """)
    assert [loop.run(installation.value()) for _ in range(2)] == [5, 5]


def test_an_allocator_is_never_given_old_bytes_for_zeros(loop, busy):
    installation, _ = busy("""
        import mmap
        arena = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE)
        arena[0] = 1
        def act(payload):
            try:
                arena.madvise(mmap.MADV_DONTNEED)
            except OSError:
                return "refused"
            return arena[0]
    """)
    assert loop.run(installation.value()) == "refused"


FORGING = """
import os, threading, time
from runner.guest import channel
def act(payload):
    if payload.event == "and spin":
        threading.Thread(target=lambda: all(iter(lambda: 1, 0)), daemon=True).start()
    frames = channel.framed(["rewound"]) + channel.framed(["done", 0, None], b"[0, 0]")
    if payload.event == "and call":
        frames += channel.framed(["call", 1, "state.get", {"key": "k"}])
    channel.write(frames)
    while True:
        pass
"""


def test_a_process_that_only_claims_to_have_rewound_gets_no_cpu(loop, busy):
    installation, pid = busy(FORGING)

    assert loop.run(installation.run("and spin")).result == [0, 0]

    async def all_stop():
        async with asyncio.timeout(30):
            while {state_of(thread) for thread in os.listdir(f"/proc/{pid}/task")} != {"T"}:
                await asyncio.sleep(0.01)

    loop.run(all_stop())
    assert len(os.listdir(f"/proc/{pid}/task")) == 2


def test_a_call_after_the_attempts_end_gets_no_answer_and_ends_the_process(loop, busy):
    installation, pid = busy(FORGING)
    host = Paused()

    assert loop.run(installation.run("and call", host)).result == [0, 0]

    assert loop.run(gone(pid))
    assert not host.reached.is_set()


def test_a_process_that_was_killed_between_attempts_costs_the_next_nothing(loop, busy):
    installation, pid = busy()
    os.kill(pid, signal.SIGKILL)
    while state_of(pid) != "Z":  # without giving the loop a turn
        pass
    assert loop.run(installation.run(None)).success


def test_cancelling_an_attempt_kills_its_process(loop, busy):
    installation, pid = busy("from runner.sdk import state\ndef act(payload): state.get('k')")

    async def cancel():
        host = Paused()
        run = asyncio.create_task(installation.run(True, host))
        await host.reached.wait()
        run.cancel()
        await asyncio.wait([run])

    loop.run(cancel())
    assert loop.run(gone(pid))
