"""A checkpoint's form, which the first release reads too, and to which later ones may add."""

import json

import pytest

from runner.model.places import Place, Receipt
from runner.model.runs import PendingRun
from runner.model.waits import DECISION, EVENT, Wait
from runner.store.journal import Checkpoint, Marks, decode, encode, size_of
from runner.store.nats.replies import Message

pytestmark = pytest.mark.quick

QUEUED = PendingRun("run_1", "acme", "app", "i", "key")
RUNS = [
    QUEUED,
    QUEUED._replace(id="run_2", status="retrying", attempt=2, due=1.5),
    QUEUED._replace(id="run_3", status="awaiting_approval", wait=Wait(DECISION, "apr_1"), waits=3),
    QUEUED._replace(id="run_4", status="waiting", wait=Wait(EVENT, "é" * 512, 9.5, 7), waits=1),
    QUEUED._replace(id="run_5", status="running", waits=2),
]


def decoded(data):
    return decode(Message("", 1, 0, {}, data))


def test_every_kind_of_run_comes_back_as_it_was():
    marks = Marks(10, 20, Place(11, 1798761600.123456), Receipt(19, "run_0/final"))
    checkpoint = Checkpoint("owner", "one", 3, marks, RUNS, ["run_0"], first=2)
    assert decoded(encode(checkpoint)) == checkpoint


def test_the_rows_and_the_keys_are_the_first_releases():
    fields = json.loads(encode(Checkpoint("owner", "one", runs=RUNS)))
    assert (fields["seat"], {len(row) for row in fields["runs"]}) == ("one", {9})
    assert fields["runs"][2] == [
        "run_3",
        "acme",
        "app",
        "i",
        "key",
        "awaiting_approval",
        1,
        None,
        "apr_1",
    ]


def test_what_a_later_release_adds_is_read_past_and_its_runs_fields_are_kept():
    fields = json.loads(encode(Checkpoint(runs=[QUEUED])))
    fields["runs"][0].append("a tenth column")
    fields |= {"ticks": [1], "more": {"run_1": {"debounce": {"until": 5}}}}
    [run] = decoded(json.dumps(fields).encode()).runs
    assert run._replace(unknown=None) == QUEUED
    written = json.loads(encode(Checkpoint(runs=[run.started()])))
    assert written["more"] == {"run_1": {"debounce": {"until": 5}}}


@pytest.mark.parametrize("run", RUNS)
def test_a_run_takes_no_more_room_than_is_allowed_for_it(run):
    longest = {"id": "r" * 24, "tenant": "t" * 128, "app": "a" * 63, "installation": "i" * 16}
    run = run._replace(**longest, key="k" * 32, attempt=100, due=1798761600.1234567)
    assert len(encode(Checkpoint(runs=[run]))) - len(encode(Checkpoint())) <= size_of(run)
