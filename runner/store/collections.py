"""Every kind of thing that is stored, and what becomes of it.

A collection says where its records are, how they are erased with a tenant and with an
installation, and how their secrets are encrypted again. None of these has a default, and a table, a
feed or blobs can only be opened on a collection. So a new kind of record cannot be forgotten.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Generic, NotRequired, TypedDict, TypeVar

from pydantic import ValidationError

from runner.errors import Unavailable
from runner.model import catalog
from runner.model.fixtures import Backtest
from runner.model.governance import Approval, StoredBudget
from runner.model.health import Pulse
from runner.model.notices import Notice, Told
from runner.model.replays import ReplayProgress
from runner.model.sandboxes import StoredSandbox
from runner.model.text import loads
from runner.model.ticks import Progress
from runner.model.usage import Counted, Week
from runner.store.formats import migrated
from runner.store.nats import streams

R = TypeVar("R")


@dataclass(frozen=True)
class Kept:
    """Erase nothing."""


@dataclass(frozen=True, init=False)
class Keys:
    """Erase the keys that fit these patterns, in which {tenant} and {installation} are filled."""

    patterns: tuple[str, ...]

    def __init__(self, *patterns: str) -> None:
        object.__setattr__(self, "patterns", patterns)


@dataclass(frozen=True)
class NamingTenant:
    """Erase the records whose `tenant` field names the tenant."""


@dataclass(frozen=True)
class Along:
    """Erase `pattern` once for each record that goes from `owner`, which is declared later.

    The pattern is filled from that record's fields, and {name} from the last token of its key.
    """

    owner: str
    pattern: str


@dataclass(frozen=True)
class ByWorker:
    """Have the worker that holds the tenant's partition do it."""


@dataclass(frozen=True)
class Orphaned:
    """Erase the tenant's delayed events whose installation is gone, by reading each."""


Erasure = Kept | Keys | NamingTenant | Along | ByWorker | Orphaned
Purpose = Callable[[str, dict[str, Any]], str]
"""From a record's key and fields to what its `sealed` field is tied to."""
KEPT = Kept()


@dataclass(frozen=True, eq=False)
class Collection(Generic[R]):
    """The records of one kind. A record's subject is `prefix`, followed by its key."""

    name: str
    stream: str
    prefix: str
    keys: str
    """A pattern that fits every key."""
    parse: Callable[[Any], R]
    with_tenant: Erasure
    with_installation: Erasure
    sealed_for: Purpose | None

    def fields(self, data: bytes | str) -> Any:
        return migrated(self.name, loads(data))

    def record(self, fields: Any) -> R:
        try:
            return self.parse(fields)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise Unavailable(
                f"This process cannot read `{field}` in one of the stored {self.name}. If a later "
                "release wrote it, upgrade Hookrunner."
            ) from None

    def load(self, data: bytes | str) -> R:
        return self.record(self.fields(data))


COLLECTIONS: dict[str, Collection[Any]] = {}
"""In the order of erasure: what brings in work, then the work, then what the work has left."""


def _declare(
    name: str,
    stream: str,
    subjects: str,
    parse: Callable[[Any], R],
    *,
    with_tenant: Erasure,
    with_installation: Erasure,
    sealed_for: Purpose | None,
) -> Collection[R]:
    tokens = subjects.split(".")
    literal = list(takewhile(lambda token: token not in ("*", ">"), tokens))
    prefix = streams.subject_prefix(stream) + "".join(f"{token}." for token in literal)
    keys = ".".join(tokens[len(literal) :])
    collection = Collection(
        name, stream, prefix, keys, parse, with_tenant, with_installation, sealed_for
    )
    COLLECTIONS[name] = collection
    return collection


class SealedValue(TypedDict):
    """It has a `value`, or that value encrypted as `sealed`."""

    format: int
    value: NotRequired[Any]
    sealed: NotRequired[str]


class ExpiringValue(SealedValue):
    expires: float | None


class StateRecord(ExpiringValue):
    key: str
    secret: bool


class Removal(TypedDict):
    """An installation whose erasure is to be done once more, for any write that came late."""

    format: int
    tenant: str
    app: str
    installation: str
    time: float


class Trim(TypedDict):
    """Tells every index to forget the events before a place: one tenant's, or everyone's."""

    format: int
    tenant: str | None
    before: int
    erased: bool
    seqs: NotRequired[list[int]]
    """Single events that have gone too, from behind one that is still needed."""


class SeenEvent(TypedDict):
    """What is left of a removed event, for as long as a second copy must be dropped."""

    format: int
    id: str
    correlation_id: str
    time: float


class Starts(TypedDict):
    """The recent starts under one throttle."""

    format: int
    starts: list[tuple[float, int]]
    """A time, and how many started no later than that."""


class LockRecord(TypedDict):
    format: int
    holder: str
    until: float


def steps_purpose(tenant: str) -> str:
    return f"steps/{tenant}"


def _as_is(fields: Any) -> Any:
    return fields


# fmt: off

# The catalog, of which every process keeps a copy. A key is a group and a name.
TOKENS = _declare(
    "tokens", streams.CATALOG, "token.*.*", catalog.Token.model_validate,
    with_tenant=NamingTenant(), with_installation=KEPT, sealed_for=None,
)
SOURCES = _declare(
    "sources", streams.CATALOG, "source.*.*", catalog.Source.model_validate,
    with_tenant=Keys("{tenant}.*"), with_installation=KEPT,
    sealed_for=lambda _, source: catalog.source_purpose(source["tenant"], source["name"]),
)
# An uninstall deletes this record first, by itself. Its key may be a new installation's by the
# time that the rest is erased.
INSTALLATIONS = _declare(
    "installations", streams.CATALOG, "installation.*.*", catalog.Installation.model_validate,
    with_tenant=Keys("{tenant}.*"), with_installation=KEPT,
    sealed_for=lambda _, record: catalog.iparams_purpose(record["tenant"], record["app"]),
)
GRANTS = _declare(
    "grants", streams.CATALOG, "grants.*.*", catalog.SealedGrants.model_validate,
    with_tenant=Keys("{tenant}.*"), with_installation=Keys("{tenant}.{installation}"),
    sealed_for=lambda key, _: catalog.grants_purpose(*key.split(".")),
)
STANDINGS = _declare(
    "standings", streams.CATALOG, "standing.*.*", catalog.Standing.model_validate,
    with_tenant=Keys("{tenant}.*"), with_installation=Keys("{tenant}.{installation}"),
    sealed_for=None,
)
SUSPENSIONS = _declare(
    "suspensions", streams.CATALOG, "suspension.*.*", catalog.Suspension.model_validate,
    with_tenant=Keys("{tenant}.*"), with_installation=KEPT, sealed_for=None,
)
APP_SECRETS = _declare(
    "app secrets", streams.CATALOG, "secret.*.*", catalog.AppSecret.model_validate,
    with_tenant=KEPT, with_installation=KEPT,
    sealed_for=lambda _, secret: catalog.secret_purpose(secret["app"], secret["name"]),
)
ATTACHMENTS = _declare(
    "attachments", streams.CATALOG, "attachment.*.*", catalog.Attachment.model_validate,
    with_tenant=Keys("{tenant}.*"), with_installation=KEPT, sealed_for=None,
)
TENANT_OPTIONS = _declare(
    "tenant options", streams.CATALOG, "tenant.*.*", catalog.TenantOptions.model_validate,
    with_tenant=Keys("*.{tenant}"), with_installation=KEPT, sealed_for=None,
)
APPS = _declare(
    "apps", streams.CATALOG, "app.*.*", catalog.App.model_validate,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)
VERSIONS = _declare(
    "versions", streams.CATALOG, "version.*.*", catalog.Version.model_validate,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)
RULES = _declare(
    "rules", streams.CATALOG, "rules.*.*", catalog.StoredRules.model_validate,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)
KEY_MARKS = _declare(
    "key marks", streams.CATALOG, "key.*.*", catalog.KeyMark.model_validate,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)

# The work. After an uninstall, its worker ends each unfinished run with a result.
CHECKPOINTS = _declare(
    "checkpoints", streams.JOURNAL, "*", _as_is,
    with_tenant=ByWorker(), with_installation=KEPT, sealed_for=None,
)
DELAYED = _declare(
    "delayed events", streams.LATER, "waiting.*.*.*", _as_is,
    with_tenant=Keys("{tenant}.*.*"), with_installation=Keys("{tenant}.{installation}.*"),
    sealed_for=None,
)
# The first release did not put the installation in the key.
DELAYED_BY_TENANT = _declare(
    "delayed events by tenant", streams.LATER, "waiting.*.*", _as_is,
    with_tenant=Keys("{tenant}.*"), with_installation=Orphaned(), sealed_for=None,
)
# An event whose installation has gone is dropped when it is taken from here.
DUE = _declare(
    "due events", streams.LATER, "due.*", _as_is,
    with_tenant=Keys("{tenant}"), with_installation=KEPT, sealed_for=None,
)
SCHEDULES: Collection[Progress] = _declare(
    "schedules", streams.RECORDS, "schedule.*.*.*", _as_is,
    with_tenant=Keys("{tenant}.*.*"), with_installation=Keys("{tenant}.{installation}.*"),
    sealed_for=None,
)
# The connections that a tenant has begun to make, and that the provider has not yet answered.
AUTHORIZATIONS: Collection[ExpiringValue] = _declare(
    "authorizations", streams.RECORDS, "authorization.*.*", _as_is,
    with_tenant=Keys("{tenant}.*"), with_installation=Keys("{tenant}.{installation}"),
    sealed_for=lambda key, _: catalog.authorizations_purpose(*key.split(".")),
)
THROTTLES: Collection[Starts] = _declare(
    "throttles", streams.RECORDS, "throttle.*.*.*", _as_is,
    with_tenant=Keys("{tenant}.*.*"), with_installation=Keys("{tenant}.{installation}.*"),
    sealed_for=None,
)

# What handlers keep. Steps belong to a run's history, since a replay uses them.
STATE: Collection[StateRecord] = _declare(
    "state", streams.STATE, "*.*.*", _as_is,
    with_tenant=Keys("{tenant}.>"), with_installation=Keys("{tenant}.{installation}.*"),
    sealed_for=lambda key, _: key,
)
STEPS: Collection[SealedValue] = _declare(
    "steps", streams.STEPS, "*.*.*", _as_is,
    with_tenant=Keys("{tenant}.>"), with_installation=KEPT,
    sealed_for=lambda key, _: steps_purpose(key.partition(".")[0]),
)

# History, which outlives an installation until retention removes it.
# The second pattern is for the events that JetStream filed under no partition.
EVENTS = _declare(
    "events", streams.EVENTS, ">", _as_is,
    with_tenant=Keys("events.*.{tenant}.>", "hooks.events.{tenant}.>"), with_installation=KEPT,
    sealed_for=None,
)
BODIES = _declare(
    "bodies", streams.BODIES, "*.*", bytes,
    with_tenant=Keys("{tenant}.*"), with_installation=KEPT, sealed_for=None,
)
SEEN: Collection[SeenEvent] = _declare(
    "seen events", streams.SEEN, "*.*", _as_is,
    with_tenant=Keys("{tenant}.*"), with_installation=KEPT, sealed_for=None,
)
RESULTS = _declare(
    "results", streams.RESULTS, "*.*.*", _as_is,
    with_tenant=Keys("{tenant}.>"), with_installation=KEPT, sealed_for=None,
)
LOGS = _declare(
    "logs", streams.LOGS, "*.*", _as_is,
    with_tenant=Keys("{tenant}.*"), with_installation=KEPT, sealed_for=None,
)
RECORDINGS = _declare(
    "recordings", streams.RECORDINGS, "*", _as_is,
    with_tenant=Keys("{tenant}"), with_installation=KEPT, sealed_for=None,
)
REFUSALS = _declare(
    "refusals", streams.FEEDS, "refusals.*.*", _as_is,
    with_tenant=Keys("{tenant}.*"), with_installation=KEPT, sealed_for=None,
)
SOURCE_WARNINGS = _declare(
    "source warnings", streams.FEEDS, "warnings.*.*", _as_is,
    with_tenant=Keys("{tenant}.*"), with_installation=KEPT, sealed_for=None,
)
AUDIT = _declare(
    "audit", streams.AUDIT, "*", _as_is,
    with_tenant=Keys("{tenant}"), with_installation=KEPT, sealed_for=None,
)

# What the platform is told, and what it bills by. A cursor says how far a stream has been read.
TOLD: Collection[Told] = _declare(
    "what was told", streams.RECORDS, "told.*.*", _as_is,
    with_tenant=Keys("{tenant}.*"), with_installation=KEPT, sealed_for=None,
)
NOTICES = _declare(
    "notices", streams.NOTICES, "*.*.*", Notice.model_validate,
    with_tenant=Keys("{tenant}.>"), with_installation=KEPT, sealed_for=None,
)
USAGE: Collection[Week] = _declare(
    "usage", streams.RECORDS, "usage.*.*.*", _as_is,
    with_tenant=Keys("{tenant}.*.*"), with_installation=KEPT, sealed_for=None,
)
CURSORS: Collection[Counted] = _declare(
    "cursors", streams.RECORDS, "cursor.*", _as_is,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)

# The operator's decisions and budgets.
APPROVALS = _declare(
    "approvals", streams.RECORDS, "approval.*", Approval.model_validate,
    with_tenant=NamingTenant(), with_installation=KEPT, sealed_for=None,
)
SPENDS: Collection[int] = _declare(
    "spends", streams.RECORDS, "spend.*.*", int,
    with_tenant=Along("budgets", "{serial}.*"), with_installation=KEPT, sealed_for=None,
)
BUDGETS = _declare(
    "budgets", streams.RECORDS, "budget.*", StoredBudget.model_validate,
    with_tenant=NamingTenant(), with_installation=KEPT, sealed_for=None,
)

# Only for show: each replay is claimed by its own event.
REPLAY_PROGRESS = _declare(
    "replay progress", streams.RECORDS, "replaying.*", ReplayProgress.model_validate,
    with_tenant=NamingTenant(), with_installation=KEPT, sealed_for=None,
)

# A backtest's report may quote the results of any tenant whose runs it played.
BACKTESTS = _declare(
    "backtests", streams.RECORDS, "backtest.*", Backtest.model_validate,
    with_tenant=Along("backtested tenants", "{name}"), with_installation=KEPT, sealed_for=None,
)
FINDINGS = _declare(
    "findings", streams.FILES, "backtests.*", bytes,
    with_tenant=Along("backtested tenants", "{name}"), with_installation=KEPT, sealed_for=None,
)
BACKTESTED_TENANTS: Collection[int] = _declare(
    "backtested tenants", streams.RECORDS, "backtested.*.*", int,
    with_tenant=Keys("{tenant}.*"), with_installation=KEPT, sealed_for=None,
)

# Apps' code and the workbench, which belong to no tenant.
BUNDLES = _declare(
    "bundles", streams.FILES, "apps.*.*", _as_is,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)
WHEELS = _declare(
    "wheels", streams.FILES, "wheels.*", bytes,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)
WHEEL_NAMES: Collection[str] = _declare(
    "wheel names", streams.RECORDS, "wheels.*", str,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)
SANDBOXES = _declare(
    "sandboxes", streams.RECORDS, "sandbox.*", StoredSandbox.model_validate,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)
LIVE_SANDBOXES: Collection[int] = _declare(
    "live sandboxes", streams.RECORDS, "live.*.*", int,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)
SANDBOX_LOGS = _declare(
    "sandbox logs", streams.FEEDS, "sandboxes.*", _as_is,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)
TRANSFERS = _declare(
    "transfers", streams.FILES, "transfers.*", bytes,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)

# The console's sign-ins that were ended before their time.
SIGN_OUTS: Collection[int] = _declare(
    "sign-outs", streams.RECORDS, "signedout.*", int,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)

# The store's notes on what it has erased.
REMOVALS: Collection[Removal] = _declare(
    "removals", streams.RECORDS, "removal.*.*", _as_is,
    with_tenant=Keys("{tenant}.*"), with_installation=KEPT, sealed_for=None,
)
TRIMS: Collection[Trim] = _declare(
    "trims", streams.TRIMS, "*", _as_is,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)

# What processes say of themselves. Each record lapses unless it is written again.
PULSES = _declare(
    "pulses", streams.PULSES, "process.*", Pulse.model_validate,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)
LOCKS: Collection[LockRecord] = _declare(
    "locks", streams.PULSES, "lock.*", _as_is,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)
BACKUPS: Collection[int] = _declare(
    "backups under way", streams.PULSES, "backup.*", int,
    with_tenant=KEPT, with_installation=KEPT, sealed_for=None,
)

# fmt: on
