"""What a handler returns, raises and logs reaches the host intact."""

import json
from datetime import date

import pydantic.v1
import pydantic_core
import pytest

from runner.guest.plain import plain
from tests.sandbox.bench import handler

PRELUDE = """
import collections, dataclasses, enum, fractions, ipaddress, pathlib, pydantic, re, uuid
from datetime import *
from decimal import Decimal
from zoneinfo import ZoneInfo
class Colour(enum.Enum):
    RED = "red"
@dataclasses.dataclass
class Line:
    on: date
class Model(pydantic.BaseModel):
    value: object = None
    ratio: float = 0
"""
ODD = "a\0b \ud800 \x1b[2J\x9b \\ud800 \u2028 😀"
BIG = 8202522731445525542


@pytest.mark.parametrize(
    "value",
    [
        "[date(2024, 2, 29), datetime(2024, 1, 1, 1, 2, 3, 4000), time(1, 2), time(1, tzinfo=UTC)]",
        "[datetime(2024, 7, 1, tzinfo=z) for z in (UTC, ZoneInfo('Asia/Kolkata'))]",
        "[timedelta(seconds=s) for s in (0, 10, 0.5, -1.25, 3600, 86400, 400 * 86400 + 61)]",
        "[Decimal('1.10'), Decimal('1E+3'), uuid.UUID(int=1), Colour.RED, b'bytes', (1, 2)]",
        "[Line(date.min), Model(value=Line(date.max)), pydantic.RootModel[list[int]]([1])]",
        "{1: 0, 1.5: 0, None: 0, False: 0, (1, 'a'): 0, Colour.RED: 0, date.min: 0}",
        "[collections.Counter('aab'), collections.deque([1]), (n for n in (1, 2))]",
        "[map(str, (1, 2)), reversed([1, 2]), zip('a', 'b')]",
        "[pathlib.Path('a/b'), ipaddress.ip_network('10.0.0.0/8'), re.compile('a+')]",
        "[pydantic.HttpUrl('https://a.example'), pydantic.SecretStr('x')]",
        "[enum.IntEnum('N', 'A').A, collections.namedtuple('P', 'x')(1), 2**80, -0.0, 1e300]",
    ],
)
def test_a_result_is_converted_as_pydantic_converts_it(box, value):
    scope = {"__name__": __name__}
    exec(PRELUDE, scope)
    outcome = box.run(PRELUDE + handler(f"return {value}"))
    assert outcome.error is None
    assert outcome.result == pydantic_core.to_jsonable_python(eval(value, scope))


def test_sets_are_sorted_inside_models_too(box):
    outcome = box.run(PRELUDE + handler("return [set('dcba'), Model(value=set('dcba'))]"))
    assert outcome.result == [list("abcd"), {"value": list("abcd"), "ratio": 0}]


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("return {'a': [0, float('nan')]}", "result['a'][1] is nan"),
        ("return [Decimal('NaN')]", "result[0] is nan"),
        ("return Model(ratio=float('inf'))", "result['ratio'] is inf"),
        ("return Model(value=[float('nan')])", "result['value'][0] is nan"),
        ("x = {}; x['me'] = x; return x", "result['me'] contains itself"),
        ("return {'a': object()}", "result['a'] is a object"),
        ("return [Model(value=object())]", "result[0] cannot be converted"),
        ("return [b'\\xff']", "result[0] is bytes that are not UTF-8"),
        ("return 10**5000", "result is an integer of over"),
        ("x = []\nfor _ in range(500): x = [x]\nreturn x", "limit of 128 levels"),
        ("return 'x' * 600_000", "600,002 bytes, over the limit of 512KiB"),
    ],
)
def test_a_result_that_json_cannot_hold_is_an_output_error_naming_the_place(box, body, says):
    error = box.run(PRELUDE + handler(body)).error
    assert error.kind == "output"
    assert says in error.message


def test_odd_text_and_long_integers_pass_through_event_log_result_and_error(box):
    body = json.dumps({"text": ODD, "n": BIG}).encode()
    code = "import logging\ne = payload.event\nprint(e['text'])\nlogging.info(e['n'], extra=e)\n"
    returned = box.call(code + "return e", body=body)
    assert returned.result == {"text": ODD, "n": BIG}
    assert [(entry.message, entry.fields) for entry in returned.logs] == [
        (ODD, {}),
        (str(BIG), {"text": ODD, "n": BIG}),
    ]
    raised = box.call(code + 'raise ValueError(f\'{e["text"]} {e["n"]}\')', body=body)
    assert (raised.error.kind, raised.error.message) == ("runtime", f"ValueError: {ODD} {BIG}")


@pytest.mark.parametrize(
    ("body", "kind", "after"),
    [
        ("raise Fail('no')", "fail", None),
        ("raise Retry(after='60')", "retry", 60),
        ("e = Retry(); e.after = timedelta(minutes=1); raise e", "retry", 60),
        ("e = Retry(); e.after = object(); raise e", "retry", None),
        ("raise ExceptionGroup('', [KeyError(), Fail('no')])", "fail", None),
        ("raise ExceptionGroup('', [MemoryError()])", "memory", None),
        ("raise KeyboardInterrupt", "runtime", None),
        ("exit(0)", "runtime", None),
        ("class E(Exception):\n    def __getattr__(s, k): return {}[k]\nraise E", "runtime", None),
        ("class E(Exception):\n    def __str__(s): return None\nraise E", "runtime", None),
        ("payload.event", "event", None),
    ],
)
def test_the_exception_decides_the_kind(box, body, kind, after):
    imports = "from datetime import timedelta\nfrom runner.sdk import Fail, Retry\n"
    outcome = box.run(imports + handler(body), body=b"{not json")
    assert (outcome.error.kind, outcome.retry_after) == (kind, after)


def test_a_traceback_shows_the_authors_lines_and_nothing_of_the_host(box):
    assert box.call("import json\njson.loads('')").error.traceback.splitlines()[-4:-1] == [
        "Traceback (most recent call last):",
        '  File "handler.py", line 3, in handler',
        "    json.loads('')",
    ]


def test_print_logging_and_warnings_are_the_log(box):
    outcome = box.call("""
        import logging, warnings
        print("a", 1, end=""); print("b")
        logging.debug("unseen")
        logging.basicConfig(level="DEBUG")
        logging.debug("%d left", 2, extra={"tags": {2, 1}})
        warnings.warn("old")
        try: 1 / 0
        except ZeroDivisionError: logging.exception("failed")
    """)
    printed, debug, warning, failure = outcome.logs
    assert (printed.level, printed.message) == ("info", "a 1b")
    assert (debug.level, debug.message, debug.fields) == ("debug", "2 left", {"tags": [1, 2]})
    assert warning.message.startswith("handler.py:7: UserWarning: old")
    assert "ZeroDivisionError" in failure.fields["traceback"]


def test_logging_a_value_neither_uses_it_up_nor_raises(box):
    outcome = box.call("""
        import logging
        class Odd:
            def __repr__(self): raise KeyError
        items = iter([1, 2])
        logging.info("", extra={"odd": Odd(), "items": [items]})
        return list(items)
    """)
    assert (outcome.result, outcome.logs[0].fields["odd"]) == ([1, 2], "<Odd>")


def test_a_model_of_pydantic_1_is_converted():
    model = pydantic.v1.create_model("Old", day=(date, date(2026, 1, 2)))
    assert plain(model(), "result") == {"day": "2026-01-02"}
