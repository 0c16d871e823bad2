"""One installation's attempts, on an executor that reuses processes."""

import asyncio
import secrets
from dataclasses import replace
from pathlib import Path
from textwrap import dedent

from runner.model.text import dumps
from runner.sandbox.reuse import BUSY_ATTEMPTS
from tests.rewinding import new_owner
from tests.sandbox.bench import job_for

_DISPATCH = """
import os
def handler(payload):
    value = None if payload.event is None else act(payload)
    return [os.getpid(), value]
"""


class Installation:
    """Its code has a function `act`. A result is the ID of the process, and what that returned."""

    def __init__(self, executor, job):
        self.executor = executor
        self.job = job

    @classmethod
    async def of(cls, executor, code="def act(payload): pass", **options):
        job = await job_for(executor, dedent(code) + _DISPATCH, owner=new_owner(), **options)
        return cls(executor, job)

    async def run(self, event=True, host=None, **changes):
        job = replace(self.job, body=dumps(event), content_type="application/json", **changes)
        return await self.executor.run(replace(job, seed=secrets.token_hex(16)), host)

    async def value(self, event=True, host=None, **changes):
        outcome = await self.run(event, host, **changes)
        assert outcome.error is None, outcome.error.traceback or outcome.error
        return outcome.result[1]

    async def make_busy(self, host=None):
        """Gives the ID of a process that has rewound, and is paused. `act` is not called."""
        for number in range(200):
            outcome = await self.run(None, host)
            assert outcome.error is None, outcome.error.traceback or outcome.error
            if outcome.was_rewound:
                return outcome.result[0]
            if len(self.executor.rewinders) == 0 and number > 2 * BUSY_ATTEMPTS:
                await asyncio.sleep(0.02)  # after a discard, the next is opened a little later
        raise AssertionError("no attempt had a process that had rewound")


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
