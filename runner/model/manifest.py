"""app.toml: what an app subscribes to, asks for and is limited by."""

import random
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from runner.guest.exceptions import EventError
from runner.model.base import Input, Lowered
from runner.model.connections import Connection
from runner.model.data_files import FilePattern
from runner.model.events import LIFECYCLE_SOURCE, SCHEDULE_SOURCE, Event, check_path, value_at
from runner.model.hooks import Hooks
from runner.model.iparams import Iparam
from runner.model.names import Call, Name, SecretName, digest
from runner.model.network import NetworkRule
from runner.model.patterns import MAX_PATTERNS
from runner.model.rates import RateText
from runner.model.schedules import Schedule, ZoneIparam
from runner.model.units import Duration, Size

MAX_DELAY = 366 * 86400
MAX_APP_SECRETS = 50
_BACKOFF_FACTOR = 4.0
_JITTER = (0.8, 1.2)
_WAITS_BY_DEFAULT = 10
_LONGEST_BY_DEFAULT = 3600.0

OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Pattern = Annotated[str, Field(max_length=512)]
Patterns = Annotated[list[Pattern], OneOrMore, Field(min_length=1)]
Scalar = str | bool | int | float


def matches_any(text: str, patterns: list[str]) -> bool:
    if "*" in patterns or text in patterns:
        return True
    return any(fnmatchcase(text, pattern) for pattern in patterns)


def dotted(table: Any, prefix: str = "", keep_empty: bool = False) -> Any:
    """Flattens nested tables into dotted keys, since TOML reads an unquoted `a.b = 1` as nested."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict) and (value or not keep_empty):
            flat |= dotted(value, f"{prefix}{key}.", keep_empty)
        else:
            flat[prefix + key] = value
    return flat


class Debounce(Input):
    """Of events that follow each other within `wait`, only the last runs."""

    key: Annotated[str, AfterValidator(check_path)] | None = None
    """Events with different values here do not replace each other."""
    wait: Duration = Field(le=MAX_DELAY)
    at_most: Duration | None = Field(None, le=MAX_DELAY)

    @model_validator(mode="after")
    def _can_wait(self) -> Self:
        if self.at_most is not None and self.at_most < self.wait:
            raise ValueError('make `at_most` no less than `wait`: { wait = "5s", at_most = "1m" }')
        return self

    @property
    def longest(self) -> float:
        """With no bound, a steady stream of events would put the run off for ever."""
        return self.at_most or max(_WAITS_BY_DEFAULT * self.wait, _LONGEST_BY_DEFAULT)


class Subscription(Input):
    """One [[on]] table: which events an app takes, and the function that handles them."""

    events: Patterns = ["*"]
    call: Call = "handler:handler"
    sources: Patterns | None = None
    match: Annotated[dict[str, Annotated[list[Scalar], OneOrMore]], BeforeValidator(dotted)] = {}
    order_by: str | None = None
    throttle: RateText | None = None
    debounce: Debounce | None = None

    @property
    def identity(self) -> str:
        """The same in every version that takes the same events to the same function."""
        return digest(self.events, self.call, self.sources, self.match)

    def names_app(self, source: str) -> bool:
        """An app's events are taken only by an "app:" pattern. A plain "*" does not opt in."""
        return matches_any(source, [each for each in self.sources or () if each.startswith("app:")])

    def takes(self, event: Event) -> bool:
        if event.source.startswith("app:"):
            if not self.names_app(event.source):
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
        return _key_at(event, self.order_by) if self.order_by else None

    def debounce_group(self, event: Event) -> str | None:
        """Events of one group replace each other. One that lacks the key is in none."""
        if self.debounce is None:
            return None
        key = _key_at(event, self.debounce.key) if self.debounce.key else ""
        return None if key is None else digest(self.identity, key)


def _key_at(event: Event, path: str) -> str | None:
    try:
        value = value_at(event.parsed(), path)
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
    title: str = Field("", max_length=100)
    description: str = Field("", max_length=2000)
    stdlib: Annotated[Literal["pure", "extended"], Lowered] = "pure"
    files: Annotated[list[FilePattern], OneOrMore] = Field([], max_length=100)
    dependencies: list[str] = Field([], max_length=50)
    tools: list[str] = Field([], max_length=200)
    on: list[Subscription] = Field([], max_length=200)
    schedule: list[Schedule] = Field([], max_length=50)
    waits_for: Annotated[list[Pattern], OneOrMore] = Field([], max_length=200)
    hooks: Hooks = Hooks.model_construct()
    secrets: Annotated[list[SecretName], OneOrMore] = Field([], max_length=MAX_APP_SECRETS)
    iparams: dict[str, Iparam] = Field({}, max_length=200)
    connections: dict[SecretName, Connection] = Field({}, max_length=10)
    network: list[NetworkRule] = Field([], max_length=200)
    limits: Limits = Field(default_factory=Limits)
    retry: RetryPlan = Field(default_factory=RetryPlan)
    record: bool = True
    import_once: bool = False

    @field_validator("on", "schedule", "network", mode="before")
    @classmethod
    def _one_table_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, dict) else value

    @field_validator("iparams")
    @classmethod
    def _few_patterns(cls, iparams: dict[str, Iparam]) -> dict[str, Iparam]:
        if sum(spec.pattern is not None for spec in iparams.values()) > MAX_PATTERNS:
            raise ValueError(f"at most {MAX_PATTERNS} may have a `pattern`")
        return iparams

    @model_validator(mode="after")
    def _network_iparams_exist(self) -> Self:
        for rule in self.network:
            if rule.iparam is not None and rule.iparam not in self.iparams:
                raise ValueError(f"[[network]] names {rule.iparam!r}: declare it under [iparams]")
        return self

    @property
    def declared(self) -> dict[str, Iparam]:
        """Its iparams, with the further check on those that hold a schedule's zone."""
        zones = {each.timezone_iparam for each in self.schedule} & self.iparams.keys()
        if not zones:
            return self.iparams
        return {
            name: ZoneIparam.model_construct(**dict(spec)) if name in zones else spec
            for name, spec in self.iparams.items()
        }

    @property
    def subscriptions(self) -> list[Subscription]:
        return self.on if self.on or self.schedule else _EVERYTHING

    def schedule_named(self, name: str) -> Schedule | None:
        return next((each for each in self.schedule if each.name == name), None)

    def subscription_for(self, event: Event) -> Subscription | None:
        """A tick reaches its schedule's function, and a hook's event its hook. No [[on]] does."""
        if event.source == LIFECYCLE_SOURCE:
            call = self.hooks.calls.get(event.type)
            return Subscription.model_construct(call=call) if call else None
        if event.source == SCHEDULE_SOURCE:
            schedule = self.schedule_named(event.type)
            return Subscription.model_construct(call=schedule.call) if schedule else None
        for subscription in self.subscriptions:
            if subscription.takes(event):
                return subscription
        return None

    def may_await(self, event: Event) -> bool:
        """Whether `wait_for` may see this event. One that is for a single run is no news."""
        if event.source in (SCHEDULE_SOURCE, LIFECYCLE_SOURCE) or event.is_for_one_run:
            return False
        if event.source.startswith("app:") and not any(
            each.names_app(event.source) for each in self.on
        ):
            return False
        return matches_any(event.type, self.waits_for)

    def names_source(self, name: str) -> bool:
        return any(matches_any(name, each.sources or []) for each in self.on)

    @property
    def looks_into_events(self) -> bool:
        return any(each.match or each.order_by or each.debounce for each in self.on)

    @property
    def adds_to_calls(self) -> bool:
        return any(each.adds_to_calls for each in self.network)

    @property
    def is_paced(self) -> bool:
        return any(each.throttle for each in self.on) or any(each.rate for each in self.network)


_EVERYTHING = [Subscription.model_construct()]
