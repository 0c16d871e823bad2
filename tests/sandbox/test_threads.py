"""An app's threads work, are bounded from outside, and end with the attempt."""

import os

import pytest

from runner.guest.channel import MAX_THREADS, PROC_FILES
from runner.sandbox.layers import missing_layers
from tests.apps import EXTENDED, messages, packages_in
from tests.sandbox.bench import gone

pytestmark = pytest.mark.skipif(bool(missing_layers()), reason=f"missing: {missing_layers()}")


def test_to_thread_uses_a_thread_with_no_line_in_the_manifest(apps):
    code = """
    import asyncio, queue
    async def handler(payload):
        box = queue.Queue()
        return await asyncio.gather(asyncio.to_thread(box.get), asyncio.to_thread(box.put, 1))
    """
    assert apps.result(code) == [1, None]


def test_threads_share_the_host_and_each_gets_its_own_answers(apps):
    code = """
    import uuid
    from concurrent.futures import ThreadPoolExecutor
    from runner.sdk import emit, state
    def work(n):
        state.set(f"k{n}", str(n) * 10_000)
        return state.get(f"k{n}") == str(n) * 10_000, emit("done"), uuid.uuid4()
    def handler(payload):
        fits, events, ids = zip(*ThreadPoolExecutor(32).map(work, range(300)))
        return all(fits), len(set(events)), len(set(ids))
    """
    assert apps.result(code, EXTENDED) == [True, 300, 300]


def test_one_thread_too_many_names_the_limit(apps):
    code = """
    import threading, time
    def handler(payload):
        while True:
            threading.Thread(target=time.sleep, args=[60], daemon=True).start()
    """
    error = apps.run(code, EXTENDED).error

    assert (error.kind, f"may have {MAX_THREADS} at once" in error.message) == ("policy", True)


def test_threads_that_have_ended_do_not_count(apps):
    code = """
    import threading
    def handler(payload):
        for _ in range(500):
            thread = threading.Thread(target=int)
            thread.start()
            thread.join()
    """
    assert apps.run(code, EXTENDED).success


def test_with_no_language_layer_threads_that_start_threads_stay_bounded(unguarded_apps):
    code = """
    import ctypes, time, _thread
    libc = ctypes.CDLL(None)
    started = []
    def spread():
        sleeper = ctypes.cast(libc.sleep, ctypes.c_void_p)
        while libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, sleeper, 60) == 0:
            started.append(1)
        done.append(1)
        time.sleep(60)
    done = []
    def handler(payload):
        spreaders = 0
        for _ in range(4):
            try:
                _thread.start_new_thread(spread, ())
                spreaders += 1
            except RuntimeError:
                pass
        while len(done) < spreaders:
            time.sleep(0.01)
        return spreaders + len(started)
    """
    count = unguarded_apps.result(code, '[limits]\nmemory = "2GiB"')

    assert MAX_THREADS - 5 <= count <= MAX_THREADS


def test_the_cpu_time_of_threads_counts(apps):
    code = """
    import threading
    def spin():
        while True: pass
    def handler(payload):
        thread = threading.Thread(target=spin)
        thread.start()
        thread.join()
    """
    error = apps.run(code, EXTENDED + '[limits]\ncpu = "200ms"\ntimeout = "60s"').error

    assert "CPU time limit" in error.message


def test_the_memory_of_threads_counts(apps):
    code = """
    from concurrent.futures import ThreadPoolExecutor
    def handler(payload):
        list(ThreadPoolExecutor(4).map(bytearray, [100 << 20] * 4))
    """
    assert apps.run(code, EXTENDED).error.kind == "memory"


def test_a_thread_ends_with_the_attempt_and_the_log_says_so(unguarded_apps):
    code = """
    import os, threading, time
    def handler(payload):
        threading.Thread(target=time.sleep, args=[600]).start()
        return os.getpid()
    """
    run = unguarded_apps.run(code)

    assert "ended with the attempt, unfinished" in messages(run)[0]
    assert unguarded_apps.wait(gone(run.result))


def test_an_exception_in_a_thread_is_logged_with_its_line(apps):
    code = """
    import threading
    def handler(payload):
        thread = threading.Thread(target=lambda: 1 / 0)
        thread.start()
        thread.join()
    """
    [entry] = apps.run(code, EXTENDED).logs

    assert "ZeroDivisionError" in entry.message
    assert '"handler.py", line 3' in entry.fields["traceback"]


REPORTER = """
import atexit, queue, threading
reports = queue.Queue()
wake = threading.Event()
def send_all():
    wake.wait()
    while True:
        print("sent", reports.get())
        reports.task_done()
def flush():
    wake.set()
    reports.join()
threading.Thread(target=send_all, daemon=True).start()
atexit.register(flush)
"""


def test_a_package_may_start_a_thread_as_it_loads_and_flush_it_at_exit(apps, tmp_path):
    code = "import reporter\ndef handler(payload): reporter.reports.put(1); 1 / 0"

    run = apps.run(code, packages=packages_in(tmp_path, {"reporter": REPORTER}))

    assert (run.error.kind, messages(run)) == ("runtime", ["sent 1"])


def test_a_snippet_still_has_one_thread(unguarded):
    error = unguarded.call("import threading\nthreading.Thread(target=int).start()").error
    assert error.message == "RuntimeError: can't start new thread"


def test_a_run_does_not_hold_the_descriptor_that_allows_threads(unguarded_apps, way):
    if os.geteuid() != 0:
        pytest.skip("only root can see another process's descriptors")
    code = "import os\nfrom runner.sdk import tools\n"
    code += "def handler(payload): return tools.look(pid=os.getpid())"

    def look(pid: int) -> list:
        return [os.readlink(entry) for entry in os.scandir(f"/proc/{pid}/fd")]

    held = unguarded_apps.result(code, 'tools = ["look"]', tools={"look": look})

    kinds = {os.path.basename(name.partition(":")[0]) for name in held}
    for_rewinding = {"memfd", *PROC_FILES} if way == "rewound" else set()
    assert kinds == {"null", "socket", *for_rewinding}


def test_deep_recursion_in_a_thread_raises_as_in_the_first(apps):
    code = """
    import asyncio, json
    def nest(depth):
        return sorted([depth], key=lambda _: nest(depth + 1))
    async def handler(payload):
        work = [asyncio.to_thread(json.loads, "[" * 100_000), asyncio.to_thread(nest, 0)]
        errors = await asyncio.gather(*work, return_exceptions=True)
        return [isinstance(error, RecursionError) for error in errors]
    """
    assert apps.result(code) == [True, True]


def test_a_thread_that_has_started_another_counts_once(apps):
    code = """
    import threading, time
    done = threading.Event()
    def chain():
        time.sleep(0.005)
        try:
            threading.Thread(target=chain, daemon=True).start()
        except Exception:
            done.set()
        time.sleep(60)
    def handler(payload):
        threading.Thread(target=chain, daemon=True).start()
        done.wait()
        return threading.active_count() - 1
    """
    assert MAX_THREADS - 10 <= apps.result(code, EXTENDED) <= MAX_THREADS


def test_a_thread_that_nobody_joins_has_a_moment_to_finish(apps):
    code = "import threading\ndef handler(payload): threading.Timer(0.2, print, ['sent']).start()"
    assert messages(apps.run(code, EXTENDED)) == ["sent"]
