"""A secret is hidden in each form that code usually gives it."""

import base64
import json
from urllib.parse import quote, quote_plus, urlencode

import pytest

from runner.model.masking import Masker, texts_in

pytestmark = pytest.mark.quick

SECRET = 'sk/9f+Q "é"\\ &?>~~~'
DATA = SECRET.encode()


@pytest.mark.parametrize(
    "form",
    [
        SECRET,
        quote(SECRET),
        quote(SECRET, safe=""),
        quote_plus(SECRET),
        json.dumps(SECRET)[1:-1],
        json.dumps(SECRET, ensure_ascii=False)[1:-1],
        json.dumps(SECRET)[1:-1].replace("/", "\\/"),
        repr(json.dumps(SECRET)[1:-1])[1:-1],
        repr(DATA)[2:-1],
        base64.b64encode(DATA).decode(),
        base64.urlsafe_b64encode(DATA).decode(),
        urlencode({"": base64.b64encode(DATA)})[1:],
    ],
)
def test_each_form_of_a_secret_is_masked(form):
    assert Masker([SECRET]).text(f"<{form}> <{form}>") == "<***> <***>"


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_secret_inside_basic_credentials_is_masked_at_any_offset(user):
    header = base64.b64encode(f"{user}:{SECRET}:".encode()).decode()
    before, after = Masker([SECRET]).text(header).split("***")
    assert len(before) <= 6
    assert len(after) <= 4


def test_a_secret_with_a_quote_is_masked_in_the_repr_of_a_longer_text():
    assert Masker(["it's-secret"]).text(repr('"it\'s-secret"')) == "'\"***\"'"


def test_the_path_of_a_secret_url_is_masked_by_itself():
    masker = Masker(["https://hooks.example.com/services/T0/B0/xyz"])
    assert masker.text("failed with url: /services/T0/B0/xyz") == "failed with url: ***"


@pytest.mark.parametrize("secrets", [["abcd", "abcdefghij"], ["abcdefg", "defghij"]])
def test_secrets_that_overlap_are_masked_whole(secrets):
    assert Masker(secrets).text("<abcdefghij>") == "<***>"


def test_a_very_short_secret_leaves_ordinary_text_alone():
    assert Masker(["", "a", "the"]).text("a cat on the mat") == "a cat on the mat"


def test_keys_values_and_numbers_are_masked_and_the_rest_keeps_its_type():
    value = {"123456": ["pin 123456", 123456, 7, 1.5, True, None]}
    assert Masker(["123456"]).value(value) == {"***": ["pin ***", "***", 7, 1.5, True, None]}


def test_a_secret_with_a_lone_surrogate_is_masked():
    assert Masker(["key\ud800"]).text(json.dumps("key\ud800")) == '"***"'


def test_a_text_that_was_cut_loses_the_part_of_a_secret_that_it_ends_with():
    masker = Masker(["sk_live_12345"])
    assert masker.text("key sk_live_1… [cut]") == "key ***… [cut]"
    assert masker.text("key sk_live_1") == "key sk_live_1"


def test_the_texts_of_a_json_value_are_found_at_any_depth():
    assert list(texts_in({"a": ["x", {"b": "y"}, 1], "c": None})) == ["x", "y"]
