from types import SimpleNamespace

import pytest

from runner.worker.admission import Admission

pytestmark = pytest.mark.quick


class Run:
    began = 0
    has_sandbox = True

    def __init__(self, quiet, spins):
        self.quiet = quiet
        self.wants_cpu = lambda: spins


def admitted(count, *, slots=256, quiet=False, spins=False):
    """One core, and a clock that stands a second after the runs began."""
    admission = Admission(slots, 1, SimpleNamespace(monotonic=lambda: 1))
    runs = [Run(quiet, spins) for _ in range(count)]
    for run in runs:
        admission.admit(run)
    return admission, runs


def test_busy_tenants_starts_do_not_use_up_the_quiet_ones():
    admission, runs = admitted(8)
    assert (admission.has_room(quiet=False), admission.has_room(quiet=True)) == (False, True)
    admission.release(runs[0])
    assert admission.has_room(quiet=False)


@pytest.mark.parametrize("spins", [True, False])
def test_busy_tenants_get_extra_runs_only_while_theirs_leave_the_cpu_alone(spins):
    admission, _ = admitted(8, spins=spins)
    admission.look_at_cpu(ended=())
    extra = admission.has_room_for_extra(quiet=False, running=8, tenants=1)
    assert (admission.has_room(quiet=False), extra) == (True, not spins)


@pytest.mark.parametrize(
    ("count", "room"),
    [
        (9, [True, True, True]),
        (10, [False, True, True]),
        (14, [False, False, True]),
        (16, [False] * 3),
    ],
)
def test_the_last_slots_are_for_first_runs_and_then_for_quiet_tenants(count, room):
    admission, _ = admitted(count, slots=16)
    admission.look_at_cpu(ended=())
    extra = admission.has_room_for_extra(quiet=False, running=10, tenants=1)
    assert [extra, admission.has_room(quiet=False), admission.has_room(quiet=True)] == room
