import json
from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.guest.body import FORM
from runner.guest.exceptions import EventError
from runner.model.events import Event, event_seq_of, valid_traceparent, without_credentials
from runner.model.nesting import check_nesting

pytestmark = pytest.mark.quick

tricky = st.text('[]{}"\\%5B≛', max_size=6)
values = st.recursive(tricky, lambda x: st.lists(x) | st.dictionaries(tricky, x), max_leaves=12)


def depth_of(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=["too_slow"])
@given(values)
def test_nesting_is_counted_exactly_whatever_the_strings_hold(value):
    text, depth = json.dumps([value], ensure_ascii=False), depth_of([value])
    form = urlencode({"payload": text}).encode()
    for sent in ((text.encode(), ""), (text.encode("utf-16"), ""), (form, FORM)):
        check_nesting(*sent, limit=depth)
        with pytest.raises(EventError):
            check_nesting(*sent, limit=depth - 1)


def test_a_long_string_of_brackets_is_not_nesting():
    body = json.dumps([["[" * 200_000]]).encode()
    assert Event("acme", "a", "platform", "1", "c", body).unreadable() is None


@pytest.mark.parametrize(
    ("body", "content_type", "readable"),
    [
        (b"[" * 300, "text/plain", True),
        (b"payload=" + b"a" + b"[" * 300, FORM, True),
        (b"a[b][c]=1&" * 300, FORM, True),
        (b"NaN", "", False),
        (b"{} {}", "application/json", False),
        (b'"\xff"', "", False),
        (b"payload=%7B", FORM, False),
    ],
)
def test_only_a_body_that_claims_to_be_json_can_be_unreadable(body, content_type, readable):
    event = Event("acme", "a", "platform", "1", "c", body, content_type)
    assert (event.unreadable() is None) == readable


def test_run_ids_are_stable_and_sort_in_stored_order():
    early, late = (Event("acme", "a", "platform", "1", "c", seq=seq) for seq in (15, 16))
    assert early.run_id("b") == early.run_id("b") != early.run_id("a")
    assert early.run_id("b") < late.run_id("a")
    assert event_seq_of(late.run_id("a")) == 16


def test_credentials_are_dropped_from_headers():
    dropped = ["Authorization", "Cookie", "X-Api-Key", "Stripe-Signature", "X-Gitlab-Token"]
    kept = ["user-agent", "i-twilio-idempotency-token", "x-github-event"]
    assert list(without_credentials((name, "") for name in dropped + kept)) == kept


def test_only_a_well_formed_traceparent_is_continued():
    good = f"00-{'a' * 32}-{'b' * 16}-01"
    bad = [None, "x", good + "\n", good.replace("a", "0")]
    assert [valid_traceparent(each) for each in (good, *bad)] == [good, "", "", "", ""]
