"""The pure parts: previews, scales and the waterfall's rows."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.model.events import Event
from runner.model.outcome import LogEntry
from runner.model.runs import Logs, Result
from runner.model.views import EventView, Trace
from runner.web.console.charts import ceiling
from runner.web.console.highlight import PREVIEW_BYTES, code_lines, preview
from runner.web.console.timescale import Timescale
from runner.web.console.waterfall import Waterfall

pytestmark = pytest.mark.quick

START = datetime(2026, 1, 1, tzinfo=UTC)
VALUES = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def text_of(pieces):
    return "".join(text for _, text in pieces)


@given(st.lists(VALUES, max_size=3))
def test_json_is_laid_out_as_the_standard_library_would(value):
    assert text_of(preview(json.dumps(value).encode()).pieces) == json.dumps(value, indent=2)


def test_numbers_stay_as_they_were_written():
    assert text_of(preview(b"[1.10,1E400]").pieces) == "[\n  1.10,\n  1E400\n]"


def test_what_is_not_json_is_shown_as_it_came():
    assert text_of(preview(b"{ a  b \xff").pieces) == r"{ a  b \xff"


def test_deep_nesting_does_not_swell_a_preview():
    assert len(text_of(preview(b"[" * 1_000_000).pieces)) < 60 * PREVIEW_BYTES


@given(st.text("ab1 #'\"\\\n"))
def test_colouring_loses_no_code(source):
    assert "\n".join(map(text_of, code_lines(source))).rstrip("\n") == source.rstrip("\n")


@pytest.mark.parametrize(("highest", "top"), [(0, 2), (3, 4), (10, 10), (11, 12), (950, 1000)])
def test_a_charts_top_is_round(highest, top):
    assert ceiling(highest) == top


def test_an_hours_wait_leaves_room_for_the_attempts_around_it():
    scale = Timescale(0, 3602, [(0, 1), (3601, 3602)])
    assert [round(scale.place(time)) for time in (0, 1, 3601, 3602)] == [0, 40, 60, 100]
    assert scale.offset(50) == pytest.approx(1801)
    assert scale.shortened == [(1, 3601)]


def trace_of(runs, fields, message="a line"):
    event, results, logs = Event("acme", "test", "platform", "e", "c"), [], []
    for id in map(str, range(runs)):
        about = {"version": 1, "attempt": 1, "started_at": START, "duration_ms": 5}
        results.append(Result.of(event, id, "app", "completed", **about))
        entry = LogEntry(time=START, level="info", message=message, fields=fields)
        logs.append(Logs(**results[-1].model_dump(), entries=[entry], dropped=0))
    about = {"number": 1, "type": "test", "stored_at": START, "size": 2, "status": "dispatched"}
    view = EventView(**results[0].model_dump() | about, run_ids=[x.run_id for x in results])
    return Trace(correlation_id="c", events=[view], runs=results, attempts=results, logs=logs)


@pytest.mark.parametrize("duration", ["soon", None, -1, 10**400, float("nan")])
def test_a_log_line_that_only_looks_like_a_call_gets_no_bar(duration):
    rows = Waterfall(trace_of(1, {"call": "http", "duration_ms": duration}), 0).rows
    assert [row.kind for row in rows] == ["event", "run", "wait", "attempt"]


def test_a_large_trace_leaves_out_output_but_not_that_of_the_run_asked_for():
    rows = Waterfall(trace_of(5, {}, "x" * 600_000), 0, asked_for="4").rows
    assert [row.result.run_id for row in rows if row.logs] == ["4", "0", "1"]
    assert [row.result.run_id for row in rows if row.folded] == ["2", "3"]
