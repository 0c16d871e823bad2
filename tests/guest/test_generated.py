"""Generated programs do the same things, in the same order, with and without our policy."""

from textwrap import indent

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

PRELUDE = """
trace = []
def seen(value):
    trace.append(repr(value))
    return value
class Thing:
    n = 1
    _hidden = [1, 2]
    def __repr__(self): return "Thing"
    def __getattr__(self, name):
        seen(name)
        if name == "missing": raise AttributeError(name)
        return self
    def __setattr__(self, name, value): self.__dict__[name] = seen(value)
    def __enter__(self): return seen(2)
    def __exit__(self, kind, *_): return seen(kind is TypeError)
a, _b, thing, d, q = 1, [3, 4], Thing(), {"k": 2}, [(n, n + 1) for n in range(50)]
"""


def shapes(templates, *parts):
    return st.builds(str.format, st.sampled_from(templates), *parts)


ATOMS = st.sampled_from(
    ["a", "_b", "thing", "d", "0", "2", "'k'", "None", "q.pop()", "thing.n", "thing._hidden"]
)
# fmt: off
EXPRESSIONS = st.recursive(ATOMS, lambda inner: shapes([
    "seen({0})", "({0} + {1})", "({0} or {1})", "({0} == {1} != seen(2))", "({0}, {1})",
    "({0} if {1} else a)", "[*_b, {0}]", "({0}).real", "({0}).other.n", "({0}).missing",
    "({0}).__class__.__name__", "_b[{0}:]", "d.get('k', {0})", "{{**d, 'j': {0}}}",
    "[(x, {0}) for x, *_ in q[:2]]", "(lambda x, *, y={0}: (x, y))({1})",
    "'{{0.real}}/{{x!r}}'.format({0}, x={1})", "getattr({0}, 'missing', {1})",
    "thing.__dict__.copy()",
], inner, inner), max_leaves=4)
SIMPLE = shapes([
    "seen({0})", "a = {0}", "a: int = {0}", "a += {0}", "p = a, _c = {0}", "a, *_b = {0}",
    "d[seen('k')] += {0}", "seen(thing).n += {0}", "thing.n = d['j'] = {0}", "del seen(thing).n",
    "assert {0}, {1}", "seen((a := {0}))",
], EXPRESSIONS, EXPRESSIONS)
STATEMENTS = st.recursive(SIMPLE, lambda inner: shapes([
    "if {0}:\n{1}\nelse:\n{2}", "for a, *_ in [(1, 2), {0}]:\n{1}\nelse:\n{2}",
    "with thing as a:\n{1}", "try:\n{1}\nexcept TypeError:\n{2}\nfinally:\n    seen({0})",
    "def f():\n{1}\n    yield {0}\nseen(list(f()))",
    "class C(Thing):\n    __p = {0}\n{1}\nseen(C._C__p)",
    "match {0}:\n  case int(real=a) | [a, *_]:\n{1}\n  case Thing.n | _:\n{2}",
], EXPRESSIONS, *[inner.map(lambda text: indent(text, "    "))] * 2), max_leaves=4)
# fmt: on


def program(statements):
    catch = "\nexcept Exception as error:\n    seen((type(error), str(error)))\n"
    body = "".join("try:\n" + indent(each, "    ") + catch for each in statements)
    return PRELUDE + body + "def handler(payload): return [*trace, repr((a, _b, d, len(q)))]"


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_a_generated_program_behaves_as_in_cpython(box):
    @seed(1)
    @settings(
        max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(st.lists(STATEMENTS, min_size=3, max_size=8).map(program))
    def compare(code):
        scope = {"__name__": "handler"}
        exec(code, scope)
        outcome = box.run(code)
        assert (outcome.error, outcome.result) == (None, scope["handler"](None))

    compare()
