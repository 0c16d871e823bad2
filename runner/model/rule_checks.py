"""Finds the conditions in a rules file that can never hold, or that probably never will.

A deny rule with such a condition would load, never apply, and so allow what it was to stop.
"""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from runner.errors import InvalidInput
from runner.model.documents import line_of
from runner.model.network import METHODS
from runner.model.rules import Rule, read_rules
from runner.model.text import dumps

_CONTEXTS = {
    "deploy": ("role", "by", "hosts", "tools", "packages", "events"),
    "execute_code": ("event_type", "source", "version", "command"),
    "network_access": ("host", "port", "method", "path", "url", "protocol"),
    "delete_files": ("path", "count", "sandbox"),
    "billing": ("operation", "amount"),
}
"""The keys that Hookrunner gives each action. An app or a client that asks may pass others."""
_NUMBERS = ("version", "port", "count", "amount")
_VALUES = {
    "method": METHODS,
    "protocol": ("tcp",),
    "role": ("operator", "developer"),
}
_IPV6 = r"[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*|[0-9a-f]+:0"
_A_HOST = "a host alone, such as api.example.com or *.example.com"
_FORMS = {
    "host": (rf"[\w-]+(\.[\w-]+)*|{_IPV6}", _A_HOST),
    "hosts": (r"[^/\s,@|]+", _A_HOST),
    "amount": (r"[\d.e+-]+", "a number, or a bound such as `above.amount = 100`"),
    "event_type": (r"(?!.*, )\S(.*\S)?", "an event's type"),
    "port": (r"\d{1,4}|[0-6]\d{4}", "a port's number"),
    "count": (r"\d+", "a number"),
    "version": (r"\d+", "a version's number"),
    "tools": (r"[^\s,|]+", "a tool's name"),
    "source": (r"[\w:-]+", "a source's name"),
    "tenants": (r"[A-Za-z0-9_-]+", "a tenant's name, of letters, digits, '_' and '-'"),
    "apps": (r"[a-z0-9_-]+", "an app's name, of lower-case letters, digits, '_' and '-'"),
}
"""For a key: what each of its values looks like, and the words for that."""
_WILDCARD = re.compile(r"\*|\?|\[.+?\]")
_ALIKE = 0.8
_MISSPELT = 0.9
"""How alike a key must be to a known one to be a slip, and not just another word."""
_MAX_PORT = 65535
_NEVER_IN = {
    "host": (r"://", "a host has no scheme. Search in `url` for that."),
    "path": (r"^\^\w", "a path starts with /."),
}
"""For a key of a request: what marks a regular expression that is never found in it, and why."""


@dataclass(frozen=True)
class _Flaw:
    key: str
    """As it is written in the rule, such as "match.method"."""
    problem: str
    is_certain: bool = True


@dataclass(frozen=True)
class Review:
    """What is amiss in a rules file. Each line names its place and the fix."""

    faults: list[str]
    """These can never hold."""
    doubts: list[str]
    """These hold only if an app or a client passes something unusual."""

    @property
    def all(self) -> list[str]:
        return self.faults + self.doubts


def review_rules(text: str, file: str, tenants: Sequence[str] = ()) -> Review:
    """Raises InvalidInput if the text does not parse. `tenants` are those that are known."""
    review = Review([], [])
    rules = read_rules(text, file)[:-1]  # the last is the default rule
    for position, rule in enumerate(rules):
        flaws = (
            *_in_scope(rule, tenants),
            *_in_keys(rule),
            *_in_values(rule),
            *_in_bounds(rule),
            *_in_order(rule, rules[:position]),
        )
        for flaw in flaws:
            line = line_of(text, ("rule", position, *flaw.key.split(".")))
            found = review.faults if flaw.is_certain else review.doubts
            found.append(f"{file}, line {line}: {flaw.key[:200]}: {flaw.problem}")
    return review


def check_rules(text: str, file: str) -> None:
    """Raises InvalidInput if the text does not parse, or has a condition that can never hold."""
    if faults := review_rules(text, file).faults:
        heading = f"{file} cannot be used, since a rule would not apply as it is written:"
        raise InvalidInput.listing(heading, faults)


def _written(value: object) -> str:
    return dumps(value).decode().replace('","', '", "')[:300]


def _fix_for(pattern: str, wanted: str) -> str:
    parts = [part for part in re.split(r"[\s,|;]+", pattern) if part]
    if re.search(r"[{}()<>^$\\]", pattern):  # it is in another syntax
        parts = []
    if len(parts) > 1:
        return f"Write a list: {_written(parts)}."
    if parts and parts[0] != pattern:
        return f"Write {_written(parts[0])}."
    return f"Write {wanted}. The wildcards are * and ?."


def _misfit(name: str, pattern: str, action: str = "") -> str | None:
    """Why no value of the key `name` can fit the pattern, and the fix."""
    if name in _VALUES:
        fits = any(fnmatchcase(value.lower(), pattern.lower()) for value in _VALUES[name])
        wanted = " or ".join(_VALUES[name])
    elif name in _FORMS:
        form, wanted = _FORMS[name]
        # A digit may stand for any wildcard, since every one of these forms can have one.
        example = _WILDCARD.sub("0", pattern if name in ("tenants", "apps") else pattern.lower())
        fits = re.fullmatch(form, example) is not None
    elif action == "network_access" and name in ("path", "url"):
        start = _WILDCARD.split(pattern.lower())[0]
        starts = ("/",) if name == "path" else ("http://", "https://")
        is_open = start != pattern.lower()
        fits = start.startswith(starts) or (is_open and any(s.startswith(start) for s in starts))
        wanted = f"a {name} that starts with {' or '.join(starts)}"
        if fits and name == "path" and re.search(r"//|/\.\.?/|%[0-9A-Fa-f]{2}|\?\w+=", pattern):
            return (
                "a path is tested with no query, decoded, and with // and .. resolved. "
                "Write it so, or use `match.url`."
            )
    else:
        return None
    return None if fits else f"nothing can fit {_written(pattern)}. {_fix_for(pattern, wanted)}"


def _in_scope(rule: Rule, tenants: Sequence[str]) -> Iterator[_Flaw]:
    for name, patterns in (("tenants", rule.tenants), ("apps", rule.apps)):
        for pattern in patterns or ():
            if problem := _misfit(name, pattern):
                yield _Flaw(name, problem)
    for pattern in rule.tenants or ():
        alike = [each for each in tenants if fnmatchcase(each.lower(), pattern.lower())]
        if alike and not any(fnmatchcase(each, pattern) for each in alike):
            problem = f"letter case counts here, so {_written(pattern)} does not cover {alike[0]}."
            yield _Flaw("tenants", problem, is_certain=False)
    if rule.action == "deploy" and rule.tenants is not None:
        problem = "a deploy is for no tenant, so this rule stops none. Use `apps`, or `match.by`."
        yield _Flaw("tenants", problem, is_certain=False)


def _in_keys(rule: Rule) -> Iterator[_Flaw]:
    known = _CONTEXTS[rule.action]
    is_ours = rule.action != "billing"
    for table in ("match", "search", "above", "at_most"):
        for path in getattr(rule, table):
            name, _, rest = path.partition(".")
            if name in known and (not rest or rest.isdecimal()):
                continue
            key = f"{table}.{path}"
            word = name.strip().lower()[:100]
            near = difflib.get_close_matches(word, known, 1, _ALIKE)
            if name.lower() in ("tenant", "tenants", "app", "apps"):
                fix = f"Write `{name.lower().removesuffix('s')}s = …`, without `{table}.`"
                yield _Flaw(key, f"Hookrunner passes no such key. {fix}", is_certain=False)
            elif near:
                problem = f"{rule.action} has no such key. Did you mean {table}.{near[0]}?"
                yield _Flaw(key, problem, is_certain=is_ours and _is_a_slip(word, near[0]))
            else:
                problem = (
                    "this is there only if an app or a client passes it. "
                    f"The usual keys of {rule.action} are {', '.join(known)}."
                )
                yield _Flaw(key, problem, is_certain=False)


def _is_a_slip(word: str, key: str) -> bool:
    has_its_letters = sorted(word.removesuffix("s")) == sorted(key.removesuffix("s"))
    return has_its_letters or difflib.SequenceMatcher(None, word, key).ratio() >= _MISSPELT


def _in_values(rule: Rule) -> Iterator[_Flaw]:
    known = _CONTEXTS[rule.action]
    for path, wanted in rule.match.items():
        key = f"match.{path}"
        if not wanted:
            yield _Flaw(key, "nothing can fit an empty list. Give a value, or take the line out.")
        for pattern in map(str, wanted):
            if path in known and (problem := _misfit(path, pattern, rule.action)):
                yield _Flaw(key, problem)
            elif path != "command" and re.search(r"[,|]|^\s|\s$", pattern):
                problem = f"{_written(pattern)} is one pattern. {_fix_for(pattern, 'a value')}"
                yield _Flaw(key, problem, is_certain=False)
    for path, expression in rule.search.items():
        values = _VALUES.get(path, ()) if path in known else ()
        if values and not any(re.search(expression, value) for value in values):
            problem = f"this is found in none of {', '.join(values)}. Letter case counts here."
            yield _Flaw(f"search.{path}", problem)
        if rule.action == "network_access" and path in _NEVER_IN:
            mark, reason = _NEVER_IN[path]
            if re.search(mark, expression):
                yield _Flaw(f"search.{path}", reason, is_certain="|" not in expression)
    tested = {*rule.match, *rule.search, *rule.above, *rule.at_most}
    if rule.action == "execute_code" and "command" in tested and len(tested & set(known)) > 1:
        problem = "a workbench's command comes with no event or version. Write two rules."
        yield _Flaw("action", problem, is_certain=False)


def _in_bounds(rule: Rule) -> Iterator[_Flaw]:
    for table, bounds in (("above", rule.above), ("at_most", rule.at_most)):
        for path in bounds:
            if path in _CONTEXTS[rule.action] and path not in _NUMBERS:
                yield _Flaw(f"{table}.{path}", f"{path} is not a number. Use `match` or `search`.")
    if rule.action == "network_access" and rule.above.get("port", 0) >= _MAX_PORT:
        yield _Flaw("above.port", f"no port is above {_MAX_PORT}. Give a lower bound.")
    for path, most in rule.at_most.items():
        if most < 0:
            yield _Flaw(f"at_most.{path}", "no amount is below 0. Give a bound of 0 or more.")
        elif path in rule.above and rule.above[path] >= most:
            problem = f"nothing is above {rule.above[path]} and at most {most}. Write two rules."
            yield _Flaw(f"at_most.{path}", problem)


def _in_order(rule: Rule, earlier: Sequence[Rule]) -> Iterator[_Flaw]:
    for other in earlier:
        if other.action == rule.action and _takes_all_of(other, rule):
            problem = f"the rule {other.name[:80]!r} always decides first. Put this one before it."
            yield _Flaw("name", problem, is_certain=False)
            return


def _takes_all_of(first: Rule, second: Rule) -> bool:
    """Whether each condition of the first is also one of the second, or a looser bound."""
    scopes = ((first.tenants, second.tenants), (first.apps, second.apps))
    if not all(wide is None or (narrow and {*narrow} <= {*wide}) for wide, narrow in scopes):
        return False
    # Of a list or a raw connection, a rule that allows takes less than one that does not.
    if (first.match or first.search) and first.effect == "allow" and second.effect != "allow":
        return False
    return (
        first.match.items() <= second.match.items()
        and first.search.items() <= second.search.items()
        and all(second.above.get(path, -1) >= bound for path, bound in first.above.items())
        and all(
            path in second.at_most and second.at_most[path] <= bound
            for path, bound in first.at_most.items()
        )
    )
