"""Module-level code runs in every attempt, unless that could not be told from running it once."""

import asyncio
from dataclasses import replace

import pytest

from runner.runtime.packages import PackageFolders, resolve
from runner.sandbox.executor import Executor
from runner.sandbox.job import AppNeeds
from tests.apps import packages_in
from tests.rewinding import needs_rewinding
from tests.sandbox.bench import CALL
from tests.sandbox.installation import Installation

pytestmark = [needs_rewinding, pytest.mark.usefixtures("_no_attempt_counts_as_slow")]
# This tells by its callers whether the import came before the image.
COUNTS_IMPORTS = """
import sys
frame = sys._getframe()
while frame.f_code.co_name not in ("_open", "_attempt", "execute"):
    frame = frame.f_back
IS_IN_THE_IMAGE = frame.f_code.co_name == "_open"
del frame
def act(payload):
    return [IS_IN_THE_IMAGE, repr(VALUE)]
"""
DIFFERING = {
    "from datetime import datetime; VALUE = datetime.now()": "line 1 reads the clock",
    "import time; VALUE = time.time_ns()": "line 1 reads the clock",
    "from time import monotonic; VALUE = monotonic()": "line 1 reads the clock",
    "import time; VALUE = time.perf_counter_ns()": "line 1 reads the clock",
    "import time, functools; VALUE = functools.partial(time.monotonic)()": "line 1 reads the clock",
    "import time; VALUE = time.clock_gettime(time.CLOCK_BOOTTIME)": "line 1 reads the clock",
    "from uuid import uuid4; VALUE = uuid4()": "line 1 draws a random value",
    "import secrets; VALUE = secrets.token_hex()": "line 1 draws a random value",
    "import random; VALUE = random.Random().random()": "line 1 draws a random value",
    "import random; VALUE = random.random()": "it draws from a random generator",
    "VALUE = open('/dev/urandom', 'rb').read(16)": "line 1 draws a random value",
    "import ssl; ssl.create_default_context(); VALUE = ssl.RAND_bytes(16)": "line 1 ",
}
THE_SAME = {
    "import random; random.seed(4); VALUE = 1": "or seeds one",
    "print('hello'); VALUE = 1": "line 1 prints or logs",
    "VALUE = 1; kept = open('/dev/null')": "it leaves a file",
    "VALUE = open('a', 'w').close()": "it writes to the scratch folder",
    "import threading; (t := threading.Thread()).start(); VALUE = t.join()": "thread",
}
PURE = [
    "import re, json, decimal; VALUE = re.compile('a+')",
    "import random; VALUE = random.Random(4).random()",
    "import zoneinfo; VALUE = zoneinfo.ZoneInfo('Europe/Berlin')",
    "import logging, requests; logging.getLogger('a'); VALUE = bool(requests.Session())",
    "import httpx, pydantic\nclass A(pydantic.BaseModel): a: int\n"
    "VALUE = bool([httpx.Client(), httpx.Client(), httpx.AsyncClient()])",
]


@pytest.fixture(scope="module")
def attempts():
    """Gives what `check` finds of some code, and three attempts in a process that has rewound."""

    async def attempts(code, host=None, **options):
        needs = AppNeeds(extended=True)
        installation = await Installation.of(
            executor, code + COUNTS_IMPORTS, needs=needs, **options
        )
        check = replace(installation.job, owner=None, checked_calls=[CALL], watches_import=True)
        obstacle = (await executor.run(check, host)).result["obstacle"]
        await installation.make_busy(host)
        outcomes = [await installation.run(host=host) for _ in range(3)]
        executor.rewinders.retire(lambda _: True)
        assert all(outcome.was_rewound for outcome in outcomes)
        return obstacle, outcomes

    with asyncio.Runner() as runner:
        executor = Executor(guarded=False, cores=2)
        yield lambda *arguments, **options: runner.run(attempts(*arguments, **options))
        runner.run(executor.close())


def values_of(outcomes):
    return {tuple(outcome.result[1]) for outcome in outcomes}


@pytest.mark.parametrize("code", DIFFERING)
def test_what_an_import_reads_differs_in_every_attempt(attempts, code):
    obstacle, outcomes = attempts(code)
    assert DIFFERING[code] in obstacle
    assert len(values_of(outcomes)) == 3


@pytest.mark.parametrize("code", THE_SAME)
def test_an_import_with_an_effect_is_made_in_every_attempt(attempts, code):
    obstacle, outcomes = attempts(code)
    assert THE_SAME[code] in obstacle
    assert {is_in_the_image for is_in_the_image, _ in values_of(outcomes)} == {False}
    assert {outcome.stdout for outcome in outcomes} == {"hello\n" if "print" in code else ""}


@pytest.mark.parametrize("code", PURE)
def test_a_pure_import_is_made_once_without_being_asked(attempts, code):
    obstacle, outcomes = attempts(code)
    [(is_in_the_image, _)] = values_of(outcomes)
    assert (obstacle, is_in_the_image) == (None, True)


@pytest.mark.parametrize("code", DIFFERING)
def test_with_import_once_the_attempts_of_a_process_share_what_the_import_read(attempts, code):
    obstacle, outcomes = attempts(code, import_once=True)
    [(is_in_the_image, _)] = values_of(outcomes)
    assert (obstacle, is_in_the_image) == (None, True)


@pytest.mark.parametrize(
    "code",
    ["VALUE = 1; kept = open('/dev/null')", "VALUE = open('a', 'w').close()"],
)
def test_even_with_import_once_what_an_image_cannot_hold_is_made_again(attempts, code):
    obstacle, outcomes = attempts(code, import_once=True)
    assert THE_SAME[code] in obstacle
    assert {is_in_the_image for is_in_the_image, _ in values_of(outcomes)} == {False}


def test_a_generator_that_was_made_once_is_seeded_for_each_attempt(attempts):
    code = """
import random
class Drawn:
    generator = random.Random()
    def __repr__(self): return repr(self.generator.random())
VALUE = Drawn()"""
    _, outcomes = attempts(code, import_once=True)
    assert len(values_of(outcomes)) == 3


def test_an_import_that_calls_the_host_does_so_in_every_attempt(attempts):
    class Counting:
        calls = 0

        async def answer(self, *_):
            self.calls += 1
            return self.calls

    obstacle, outcomes = attempts(
        "from runner.sdk import state; VALUE = state.increment('n')", Counting()
    )
    assert "line 1 makes a call" in obstacle
    assert len(values_of(outcomes)) == 3


def test_an_import_that_draws_from_sqlite_is_never_shared(attempts):
    code = (
        "import sqlite3; VALUE = sqlite3.connect(':memory:').execute('select random()').fetchone()"
    )
    obstacle, outcomes = attempts(code, import_once=True)
    assert "keeps random state that cannot be renewed" in obstacle
    assert len(values_of(outcomes)) == 3


HOOKED = """
import os
def renew():
    global token
    token = {}
renew()
os.register_at_fork(after_in_child=renew)
"""


async def three_attempts_with(packages, code, **options):
    async with Executor(guarded=False, cores=2) as executor:
        installation = await Installation.of(
            executor, code, needs=AppNeeds(), packages=packages, **options
        )
        await installation.make_busy()
        outcomes = [await installation.run() for _ in range(3)]
    assert [(outcome.error, outcome.was_rewound) for outcome in outcomes] == [(None, True)] * 3
    return [outcome.result[1] for outcome in outcomes]


async def with_a_package(folder, package, code, **options):
    return await three_attempts_with(packages_in(folder, {"vendor": package}), code, **options)


@pytest.mark.parametrize("import_once", [False, True])
async def test_what_a_package_draws_at_a_fork_is_drawn_for_each_attempt(tmp_path, import_once):
    code = "import vendor\ndef act(payload): return vendor.token"
    package = HOOKED.format("os.urandom(8).hex()")
    assert len(set(await with_a_package(tmp_path, package, code, import_once=import_once))) == 3


async def test_what_an_import_has_set_up_is_not_undone_by_hooks_for_forks(tmp_path):
    code = """
    import os, threading, time, vendor
    vendor.token = "set"
    kept = [1]
    os.register_at_fork(after_in_child=kept.clear)
    thread = threading.Thread(target=time.sleep, args=[0.05])
    def act(payload):
        thread.start()
        seen = [vendor.token, kept, thread.ident and not getattr(thread, "_is_stopped", False)]
        thread.join()
        return seen
    """
    assert await with_a_package(tmp_path, HOOKED.format("None"), code) == [["set", [1], True]] * 3


DRAWS_FROM_NUMPY = """
import numpy.random
modern = numpy.random.default_rng({seed})
legacy = numpy.random.RandomState({seed})
twister = numpy.random.Generator(numpy.random.MT19937({seed}))
legacy.normal()  # which draws two values, and keeps one
def act(payload):
    sources = [numpy.random, modern, legacy, twister, modern.spawn(1)[0]]
    return [float(source.normal()) for source in sources]
"""


@pytest.fixture(scope="module")
def numpy_packages(tmp_path_factory):
    """From pip's index."""
    folders = PackageFolders(tmp_path_factory.mktemp("packages"))
    return asyncio.run(folders.get("numpy", lambda: resolve(["numpy"], None)))


@pytest.mark.parametrize("import_once", [False, True])
async def test_no_generator_of_numpy_repeats_a_value(numpy_packages, import_once):
    code = DRAWS_FROM_NUMPY.format(seed="")
    drawn = await three_attempts_with(numpy_packages, code, import_once=import_once)
    assert len({value for values in drawn for value in values}) == 15


async def test_a_generator_of_numpy_keeps_the_seed_that_the_app_gave_it(numpy_packages):
    drawn = await three_attempts_with(numpy_packages, DRAWS_FROM_NUMPY.format(seed=4))
    unseeded = {values[0] for values in drawn}
    seeded = {tuple(values[1:]) for values in drawn}
    assert (len(unseeded), len(seeded)) == (3, 1)
