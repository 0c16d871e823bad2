"""Aids for running jobs in processes that rewind."""

import secrets
from dataclasses import replace

import pytest

from runner.model.runs import Lane
from runner.sandbox.executor import Executor
from runner.sandbox.layers import rewinding_problem
from runner.sandbox.reuse import BUSY_ATTEMPTS

needs_rewinding = pytest.mark.skipif(bool(rewinding_problem()), reason=str(rewinding_problem()))
WAYS = ["forked", pytest.param("rewound", marks=needs_rewinding)]


def new_owner(tenant="tenant"):
    return Lane(tenant, "app", secrets.token_hex(4))


class Primed(Executor):
    """Runs each job in a process that has made other attempts first, wherever one can.

    Those attempts import the app and call a function that it lacks. They have no host.
    """

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, cores=2, **options)
        self.jobs = 0
        self.rewound = 0

    async def run(self, job, *arguments, **options):
        job = replace(job, owner=new_owner())
        module, colon, _ = job.call.partition(":")
        primer = replace(job, call=f"{module}:no_such_function", body=b"{}", import_heir=None)
        for _ in range(BUSY_ATTEMPTS + 3 if colon else 0):
            outcome = await super().run(primer)
            if outcome.was_rewound or outcome.error is None or outcome.error.kind != "runtime":
                break
        outcome = await super().run(job, *arguments, **options)
        self.rewinders.retire(lambda owner: owner == job.owner)
        self.jobs += 1
        self.rewound += outcome.was_rewound
        return outcome

    async def close(self):
        await super().close()
        assert self.rewound or self.jobs < 10, "no job was given a process that had rewound"


def executor_for(way):
    return Primed if way == "rewound" else Executor
