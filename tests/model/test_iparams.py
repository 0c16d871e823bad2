import pytest

from runner.errors import InvalidInput
from runner.model.documents import validated
from runner.model.iparams import Iparam, resolve

pytestmark = pytest.mark.quick


def spec(type, **more):
    return Iparam(type=type, options=["Red", 2] if type.startswith("choice") else [], **more)


@pytest.mark.parametrize(
    ("type", "good", "bad"),
    [
        ("text", ["", "007"], [7, ["a"]]),
        ("secret", ["s"], ["", 1234]),
        ("url", ["https://a.example/x?y"], ["a.example", "ftp://a", "http://a:port", "http://", 1]),
        ("integer", [0, -(10**30)], [True, 1.5, 1e30, "1"]),
        ("number", [1, 0.5], [False, float("inf"), "1"]),
        ("boolean", [False], [0, "true"]),
        ("date", ["2024-02-29"], ["2026-02-29", "20260131", "01/02/2026", 20260131]),
        ("choice", ["Red", 2], ["red", "2", ["Red"]]),
        ("choices", [[], ["Red", 2]], ["Red", ["Blue"], [["Red"]]]),
        ("json", [{"a": [None]}, False], []),
    ],
)
def test_a_value_is_checked_against_its_type(type, good, bad):
    for value in good:
        assert resolve({"a": spec(type, required=True)}, {"a": value}) == ({"a": value}, [])
    for value in bad:
        resolved, [fault] = resolve({"a": spec(type)}, {"a": value})
        assert (resolved, fault[:10]) == ({}, "a must be ")


@pytest.mark.parametrize(
    ("type", "text", "value"),
    [
        ("text", " 007", " 007"),
        ("secret", "1234", "1234"),
        ("integer", " 12 ", 12),
        ("number", "1,5", "1,5"),
        ("boolean", "Yes", True),
        ("choice", "red", "Red"),
        ("choices", "RED, 2,", ["Red", 2]),
        ("choices", '["Red"]', ["Red"]),
        ("json", '{"a": 1}', {"a": 1}),
    ],
)
def test_typed_text_is_read_by_its_declared_type(type, text, value):
    assert spec(type).from_text(text) == value


def test_a_whole_number_with_a_point_is_an_integer():
    assert repr(resolve({"a": spec("integer")}, {"a": 12.0})) == "({'a': 12}, [])"


def test_the_handler_gets_defaults_and_nothing_undeclared():
    declared = {"a": spec("boolean", default=False, required=True), "b": spec("text")}
    assert resolve(declared, {"gone": 1}) == ({"a": False}, [])


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"type": "secret", "default": "s"}, "cannot have a default"),
        ({"type": "integer", "default": "1"}, "the default must be an integer"),
        ({"type": "choice"}, "`options`"),
        ({"options": ["a"]}, "`options`"),
    ],
)
def test_a_declaration_that_contradicts_itself_is_refused(declared, message):
    with pytest.raises(InvalidInput, match=message):
        validated(Iparam, declared, "It")
