"""The operator's rules, and the decision that they give for an action."""

import posixpath
import re
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from pydantic import BeforeValidator, Field, field_validator

from runner.model.base import Input, Lowered, Record
from runner.model.documents import read_toml
from runner.model.events import value_at
from runner.model.manifest import OneOrMore, Patterns, Scalar, dotted, matches_any

Action = Literal["execute_code", "deploy", "network_access", "billing", "delete_files"]
_Dotted = BeforeValidator(dotted)
_OF_A_REQUEST = ("method", "path", "url")
_MOST_DIGITS = 99
"""Digits before the decimal point of an amount."""


class Decision(Record):
    """What the rules say about one action, and why."""

    allowed: bool
    reason: str
    requires_approval: bool = False
    rule: str | None = None
    approval_id: str | None = None


class Undecidable(Exception):
    """The context lacks a number that a rule needs."""


def to_amount(value: Any) -> Decimal | None:
    """A finite, non-negative number, given as one or as text; else None."""
    if isinstance(value, bool) or not isinstance(value, int | float | str | Decimal):
        return None
    try:
        amount = Decimal(str(value).strip())
    except (InvalidOperation, ValueError):
        return None
    usable = amount.is_finite() and amount >= 0 and amount.adjusted() < _MOST_DIGITS
    return amount.copy_abs() if usable else None


class Rule(Input):
    """One [[rule]] table: an action, the conditions on it, and the effect when they hold."""

    name: str = Field(min_length=1)
    action: Annotated[Action, Lowered]
    effect: Annotated[Literal["allow", "deny", "require_approval"], Lowered]
    reason: str = ""
    tenants: Patterns | None = None
    apps: Patterns | None = None
    match: Annotated[dict[str, Annotated[list[Scalar], OneOrMore]], _Dotted] = {}
    """Shell-style patterns that a value of the context must fit, in any letter case."""
    search: Annotated[dict[str, str], _Dotted] = {}
    """Regular expressions that must be found in it."""
    above: Annotated[dict[str, Decimal], _Dotted] = {}
    at_most: Annotated[dict[str, Decimal], _Dotted] = {}

    @field_validator("search")
    @classmethod
    def _compiles(cls, patterns: dict[str, str]) -> dict[str, str]:
        for pattern in patterns.values():
            try:
                re.compile(pattern)
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f"not a regular expression: {error}") from None
        return patterns

    def covers(self, tenant: str | None, app: str | None) -> bool:
        return _in_scope(tenant, self.tenants) and _in_scope(app, self.apps)

    def _unseen_in(self, context: dict[str, Any]) -> tuple[str, ...]:
        """The conditions that count as met. A raw connection could carry any HTTP request."""
        is_raw = self.action == "network_access" and context.get("protocol") == "tcp"
        return _OF_A_REQUEST if is_raw and self.effect != "allow" else ()

    def applies(self, tenant: str | None, app: str | None, context: dict[str, Any]) -> bool:
        if not self.covers(tenant, app):
            return False
        unseen = self._unseen_in(context)
        for path, wanted in self.match.items():
            if path in unseen:
                continue
            lowered = [str(each).lower() for each in wanted]
            fits = [matches_any(text.lower(), lowered) for text in _texts(context, path)]
            # Of a list, one item is enough to deny, and it takes every item to allow.
            if not any(fits) or (self.effect == "allow" and not all(fits)):
                return False
        for path, pattern in self.search.items():
            if path in unseen:
                continue
            found = _texts(context, path)
            if not found or not re.search(pattern, " ".join(found)):
                return False
        if any(_amount(context, path) <= bound for path, bound in self.above.items()):
            return False
        return all(_amount(context, path) <= bound for path, bound in self.at_most.items())


def _in_scope(name: str | None, patterns: list[str] | None) -> bool:
    if patterns is None:
        return True
    return name is not None and matches_any(name, patterns)


def _texts(context: dict[str, Any], path: str) -> list[str]:
    value = value_at(context, path)
    if value is None:
        return []
    items = value if isinstance(value, list) else [value]
    return [str(item) for item in items]


def _amount(context: dict[str, Any], path: str) -> Decimal:
    amount = to_amount(value_at(context, path))
    if amount is None:
        raise Undecidable(f"needs {path} to be a number of zero or more")
    return amount


class RuleSet(Input):
    rule: list[Rule] = Field([], max_length=1000)


_DESTRUCTIVE = Rule.model_construct(
    name="default: destructive commands",
    action="execute_code",
    effect="deny",
    reason="This looks like a destructive command. Such patterns are advice, not the boundary: "
    "the sandbox is.",
    search={
        "command": r"\brm\s{1,9}(?:-[\w-]{1,30}\s{1,9}){1,6}[\"']?"
        r"(?:/\*?|~/?|\$HOME/?|/(?:bin|boot|etc"
        r"|home|lib|root|usr|var)/?\*?)(?:[\s\"';&|)]|$)"
        r"|\bmkfs(?:\.\w{1,9})?\s|\bdd\s[^\n]{0,200}\bof=/dev/(?!null)|>\s?/dev/(?:sd|nvme|vd)"
        r"|:\(\)\s?\{\s?:\s?\|\s?:\s?&\s?\}|\bchmod\s-R\s0?777\s/(?:\s|$)"
    },
)
_NO_RULE = Decision.model_construct(allowed=True, reason="No rule forbids it.")
_REASONS = {
    "allow": "Allowed by the rule {!r}.",
    "deny": "Denied by the rule {!r}.",
    "require_approval": "The rule {!r} requires approval.",
}


@lru_cache(maxsize=4)
def read_rules(text: str, file: str = "the rules") -> tuple[Rule, ...]:
    """The operator's rules, then the default ones."""
    written = read_toml(RuleSet, text, file).rule if text else []
    return (*written, _DESTRUCTIVE)


def _as_served(context: dict[str, Any]) -> dict[str, Any]:
    """Normalises the host and path as a server would, so that no spelling avoids a rule."""
    host = context.get("host")
    path = context.get("path")
    if isinstance(host, str):
        context = context | {"host": host.rstrip(".")}
    if isinstance(path, str) and path.startswith("/"):
        path = unquote(path)
        plain = posixpath.normpath("/" + path.lstrip("/"))
        if path.endswith(("/", "/.", "/..")) and plain != "/":
            plain += "/"  # `normpath` drops the slash that marks a folder
        context = context | {"path": plain}
    return context


def decide(
    rules: tuple[Rule, ...], action: str, tenant: str | None, app: str | None, context: Any
) -> Decision:
    """The first rule that applies decides. One that cannot be checked denies."""
    if action == "network_access":
        context = _as_served(context)
    for rule in rules:
        try:
            if rule.action != action or not rule.applies(tenant, app, context):
                continue
        except Undecidable as problem:
            reason = f"The rule {rule.name!r} {problem}."
            return Decision(allowed=False, reason=reason, rule=rule.name)
        return Decision(
            allowed=rule.effect == "allow",
            requires_approval=rule.effect == "require_approval",
            reason=rule.reason or _REASONS[rule.effect].format(rule.name),
            rule=rule.name,
        )
    return _NO_RULE
