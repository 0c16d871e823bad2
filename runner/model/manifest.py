"""app.toml: what an app subscribes to, asks for and is limited by."""

import random
import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from runner.guest.exceptions import EventError
from runner.model.base import Input, Lowered
from runner.model.data_files import FilePattern
from runner.model.events import Event, value_at
from runner.model.iparams import Iparam
from runner.model.names import Name, digest
from runner.model.network import NetworkRule
from runner.model.units import Duration, Size

MAX_DELAY = 366 * 86400
_BACKOFF_FACTOR = 4.0
_JITTER = (0.8, 1.2)

OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Patterns = Annotated[list[Annotated[str, Field(max_length=512)]], OneOrMore, Field(min_length=1)]
Scalar = str | bool | int | float


def matches_any(text: str, patterns: list[str]) -> bool:
    if "*" in patterns or text in patterns:
        return True
    return any(fnmatchcase(text, pattern) for pattern in patterns)


def dotted(table: Any, prefix: str = "") -> Any:
    """Flattens nested tables into dotted keys, since TOML reads an unquoted `a.b = 1` as nested."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= dotted(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


class Subscription(Input):
    """One [[on]] table: which events an app takes, and the function that handles them."""

    events: Patterns = ["*"]
    call: str = "handler:handler"
    sources: Patterns | None = None
    match: Annotated[dict[str, Annotated[list[Scalar], OneOrMore]], BeforeValidator(dotted)] = {}
    order_by: str | None = None

    @field_validator("call")
    @classmethod
    def _names_a_function(cls, call: str) -> str:
        if not re.fullmatch(r"\w+(\.\w+)*:\w+", call):
            raise ValueError('write it as "module:function"')
        return call

    def takes(self, event: Event) -> bool:
        if event.source.startswith("app:"):
            # An app's events are taken only by an "app:" pattern. A plain "*" does not opt in.
            named = [each for each in self.sources or () if each.startswith("app:")]
            if not matches_any(event.source, named):
                return False
        elif self.sources is not None and not matches_any(event.source, self.sources):
            return False
        if not matches_any(event.type, self.events):
            return False
        if not self.match:
            return True
        try:
            return all(
                _is_among(value_at(event.parsed(), path), allowed)
                for path, allowed in self.match.items()
            )
        except EventError:
            return True  # so that a run records why the body cannot be read

    def order_key(self, event: Event) -> str | None:
        try:
            value = value_at(event.parsed(), self.order_by) if self.order_by else None
        except EventError:
            return None
        return None if value is None else digest(str(value))


def _is_among(value: Any, allowed: list[Scalar]) -> bool:
    # Python holds True equal to 1, and JSON does not.
    return any(
        value == each and isinstance(value, bool) == isinstance(each, bool) for each in allowed
    )


class Limits(Input):
    """The time and memory of one attempt, and how many runs an installation may have at once."""

    timeout: Duration = 20.0
    cpu: Duration | None = None
    memory: Size = 256 << 20
    concurrency: int = Field(16, ge=1)


class RetryPlan(Input):
    """How often a failed run is tried, and how long it waits in between."""

    attempts: int = Field(10, ge=1, le=100)
    first_delay: Duration = Field(5.0, le=MAX_DELAY)
    max_delay: Duration = Field(6 * 3600.0, le=MAX_DELAY)

    def delay(self, attempt: int, asked: float | None = None) -> float:
        """Seconds from the end of `attempt` to the next. A delay `asked` for gets no jitter."""
        if asked is not None:
            return min(asked, MAX_DELAY)
        grown = min(self.first_delay * _BACKOFF_FACTOR ** (attempt - 1), self.max_delay)
        return min(grown * random.uniform(*_JITTER), self.max_delay)


class Manifest(Input):
    """The contents of app.toml."""

    name: Name
    description: str = Field("", max_length=2000)
    stdlib: Annotated[Literal["pure", "extended"], Lowered] = "pure"
    files: Annotated[list[FilePattern], OneOrMore] = Field([], max_length=100)
    dependencies: list[str] = Field([], max_length=50)
    tools: list[str] = Field([], max_length=200)
    on: list[Subscription] = Field([], max_length=200)
    iparams: dict[str, Iparam] = Field({}, max_length=200)
    network: list[NetworkRule] = Field([], max_length=200)
    limits: Limits = Field(default_factory=Limits)
    retry: RetryPlan = Field(default_factory=RetryPlan)
    record: bool = True

    @field_validator("on", "network", mode="before")
    @classmethod
    def _one_table_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _network_iparams_exist(self) -> Self:
        for rule in self.network:
            if rule.iparam is not None and rule.iparam not in self.iparams:
                raise ValueError(f"[[network]] names {rule.iparam!r}: declare it under [iparams]")
        return self

    @property
    def subscriptions(self) -> list[Subscription]:
        return self.on or _EVERYTHING

    def subscription_for(self, event: Event) -> Subscription | None:
        for subscription in self.subscriptions:
            if subscription.takes(event):
                return subscription
        return None

    @property
    def looks_into_events(self) -> bool:
        return any(each.match or each.order_by for each in self.on)


_EVERYTHING = [Subscription.model_construct()]


def new_requests(old: Manifest | None, new: Manifest) -> dict[str, list[str]]:
    """What `new` asks for beyond `old`, by kind.

    The events of a first version do not count, since tenants accept those by installing it.
    """
    before = old or Manifest(name=new.name, on=new.on)
    asked = {
        "hosts": [
            rule.describe()
            for rule in new.network
            if not any(had.covers(rule) for had in before.network)
        ],
        "tools": [name for name in new.tools if name not in before.tools],
        "packages": [name for name in new.dependencies if name not in before.dependencies],
        "events": [
            f"{pattern} from {', '.join(each.sources)}" if each.sources else pattern
            for each in new.subscriptions
            for pattern in each.events
            if not any(_covers(had, each, pattern) for had in before.subscriptions)
        ],
    }
    return {kind: items for kind, items in asked.items() if items}


def _covers(had: Subscription, wants: Subscription, pattern: str) -> bool:
    """Whether `had` already takes every event that `wants` takes by this one of its patterns."""
    return _covers_type(had, pattern) and _covers_sources(had, wants) and _covers_match(had, wants)


def _covers_type(had: Subscription, pattern: str) -> bool:
    if "*" in had.events or pattern in had.events:
        return True
    is_literal = not re.search(r"[*?\[]", pattern)
    return is_literal and matches_any(pattern, had.events)


def _covers_sources(had: Subscription, wants: Subscription) -> bool:
    if had.sources is None:  # which takes every source except apps
        return not any(source.startswith("app:") for source in wants.sources or ())
    return wants.sources is not None and set(wants.sources) <= set(had.sources)


def _covers_match(had: Subscription, wants: Subscription) -> bool:
    return all(
        path in wants.match and set(wants.match[path]) <= set(values)
        for path, values in had.match.items()
    )
