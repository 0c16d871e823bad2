import pytest

from runner.model.runs import stage_of

pytestmark = pytest.mark.quick

LIFE = [
    ("queued", 1, 0),
    ("running", 1, 0),
    ("awaiting_approval", 1, 1),
    ("running", 1, 1),
    ("waiting", 1, 2),
    ("waiting", 1, 100_000),
    ("running", 1, 100_000),
    ("retrying", 1, 0),
    ("running", 2, 0),
    ("retrying", 99, 0),
    ("completed", 1, 0),
]


def test_the_stage_rises_over_a_runs_life():
    stages = [stage_of(*each) for each in LIFE]
    assert stages == sorted(set(stages))


def test_with_no_wait_it_is_the_rank_that_an_existing_index_holds():
    assert [stage_of(status, 2, 0) for status in ("queued", "running", "retrying")] == [8, 9, 10]
