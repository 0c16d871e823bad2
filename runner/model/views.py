"""What the API answers with. `runner.client` returns these."""

from typing import Any, Literal

from runner.model.base import Record
from runner.model.catalog import EndedCanary, SourceOptions, Token
from runner.model.manifest_forms import ReleasedManifest
from runner.model.runs import Logs, Result
from runner.model.times import Time


class Problem(Record):
    """RFC 9457. Some problems add members, such as `faults`."""

    type: str
    title: str
    status: int
    detail: str


class Accepted(Record):
    """The reply to an event that was sent."""

    event_id: str
    correlation_id: str
    duplicate: bool


class SuspensionView(Record):
    reason: str
    since: Time
    whole_app: bool


class CanaryView(Record):
    version: int
    percent: float
    since: Time


class Side(Record):
    """One version's attempts since a canary began."""

    version: int
    installations: int
    attempts: int
    failing_attempts: int


class Comparison(Record):
    canary: Side
    live: Side


class AppView(Record):
    name: str
    owner: str | None
    version: int | None
    """The live version."""
    latest: int
    installations: int
    manifest: ReleasedManifest | None
    whole_manifest: dict[str, Any] | None = None
    """All the manifest's keys. `manifest` omits those that the first release's client refuses."""
    lone_file: bool
    permissions: list[str] = []
    """What the live version may see and reach, in plain words."""
    suspended: SuspensionView | None = None
    health: str = "ok"
    """`degraded` if any of the installations that the caller sees is failing; `failing` if half."""
    health_since: Time | None = None
    health_cause: str | None = None
    failing_installations: int = 0
    audience: list[str] | None = None
    """None is everyone. A tenant is not shown this, or the canaries."""
    canary: CanaryView | None = None
    last_canary: EndedCanary | None = None


class VersionView(Record):
    app: str
    version: int
    live: bool
    approved: bool
    created_at: Time
    created_by: str
    manifest: ReleasedManifest
    whole_manifest: dict[str, Any] | None = None
    packages: list[str]
    files: dict[str, str] | None = None
    data_files: dict[str, int] | None = None
    """The size of each. Like `files`, it is not in a list of versions."""
    review: str | None = None
    """For one that is not approved: `pending`, `denied` or `expired`, while that is on record."""


class Deployment(Record):
    app: str
    version: int
    status: Literal["live", "awaiting_approval"]
    approval_id: str | None = None
    asks_for: dict[str, list[str]] = {}
    held: list[str] = []
    """Tenants that stay on their old version, for want of an iparam."""
    warnings: list[str] = []
    """What is likely to make its runs fail, though it did not stop the deploy."""
    missing_secrets: list[str] = []
    """Its runs wait until these are set."""
    canary: CanaryView | None = None
    """If it is live for only some installations."""
    awaiting_consent: int = 0
    """How many installations stay on their version until their tenants accept this one."""


class SecretView(Record):
    """An app's secret, without its value."""

    app: str
    name: str
    declared: bool
    """Whether any version of the app lists it."""
    updated_at: Time | None
    """None if it is not set."""


class ConnectionView(Record):
    """One connection of one installation, without its tokens."""

    label: str
    status: Literal["connected", "needs_connection", "automatic"]
    """A connection by client credentials is `automatic`: nobody has to make it."""
    reason: str | None = None
    """Why one that was connected no longer is."""
    connected_at: Time | None = None
    scopes: list[str] = []
    new_scopes: list[str] = []
    """Those that the app has asked for since. Connecting again grants them."""
    account: dict[str, Any] = {}


class Authorization(Record):
    url: str
    """Where to send the tenant's browser."""
    expires_at: Time


class Disconnected(Record):
    """The tokens are erased in any case."""

    revoked: bool
    detail: str


class InstallationView(Record):
    tenant: str
    app: str
    version: int | None
    pinned: bool
    paused: bool
    iparams: dict[str, Any]
    """A secret shows as "***"."""
    created_at: Time
    updated_at: Time
    health: str = "ok"
    """`ok`, `failing` or `needs_connection`."""
    health_since: Time | None = None
    health_cause: str | None = None
    on_hold: bool = False
    """It has failed so often that its runs wait, until a probe passes or it is resumed."""
    suspended: SuspensionView | None = None
    connections: dict[str, ConnectionView] = {}
    permissions: list[str] = []
    """What its version may see and reach, in plain words."""
    pending_permissions: list[str] = []
    """What `pending_version` asks for beyond what the tenant has accepted."""
    pending_version: int | None = None
    unfit_for: int | None = None
    """The live version, if only its iparams keep it from that."""
    missing_secrets: list[str] = []
    """Those of its developer that are not set. Its runs wait for them."""
    revision: str = ""
    """Send it with a change, to be told if someone else has made one since."""


class SourceView(Record):
    tenant: str
    name: str
    scheme: str
    url: str
    secret_count: int
    options: SourceOptions
    created_at: Time
    revision: str = ""
    replaced: bool = False
    """In the answer to a PUT: whether there was such a source already."""
    dropped_options: list[str] = []
    """In that answer too: the options that it had, and has lost as the request left them out."""


class RefusedDelivery(Record):
    time: Time
    tenant: str
    source: str
    status: int
    reason: str


class SourceWarning(Record):
    """Something amiss with a delivery that was not refused."""

    time: Time
    tenant: str
    source: str
    reason: str
    correlation_id: str | None


class NewToken(Token):
    token: str
    """Shown this once."""


class EventView(Record):
    number: int
    """Its place in the store."""
    event_id: str
    tenant: str
    type: str
    source: str
    correlation_id: str
    trace_id: str
    stored_at: Time
    size: int
    status: Literal["waiting", "dispatched", "unsubscribed"]
    note: str | None = None
    run_ids: list[str]
    replay_of: str | None = None
    emitted_by: str | None = None
    """The run that emitted it. Only in a trace."""


class Trace(Record):
    """Everything that happened under one correlation ID."""

    correlation_id: str
    events: list[EventView]
    runs: list[Result]
    """Each run as its latest record."""
    attempts: list[Result]
    """Every published record, oldest first."""
    logs: list[Logs]
    truncated: bool = False
    found: list[int] = []
    """The numbers of the events that were asked for by their own ID, or by a run's."""

    def leading_events(self) -> list[EventView]:
        """The events, with those that were asked for first."""
        return sorted(self.events, key=lambda event: event.number not in self.found)


class Replayed(Record):
    """A new run that replays an earlier one."""

    run_id: str
    replay_of: str
    correlation_id: str


class Replays(Record):
    """What came of replaying many runs."""

    matched: list[str]
    """Oldest first."""
    replayed: list[Replayed]
    skipped: dict[str, str]
    """The reason, by run."""
    already_replayed: list[str] = []
    """Those that another request has replayed. They are not among `skipped`."""


class Retries(Record):
    """What came of retrying runs ahead of their time."""

    matched: list[str]
    """Oldest first."""
    retried: list[str]
    """The others were due already, or no longer wait for a retry."""
    stopped: list[str] = []
    """Those of `retried` whose installation is paused or suspended, so that they still wait."""


class Point(Record):
    """The figures for one time step of an overview."""

    time: Time
    completed: int = 0
    failed: int = 0
    attempts: int = 0
    mean_duration_ms: float | None = None
    max_duration_ms: float | None = None
    mean_wait_ms: float | None = None
    backlog: int = 0


class FailureGroup(Record):
    """The runs of one app that share a cause."""

    app: str
    cause: str
    count: int
    tenants: int
    example: str
    """A run's ID."""
    ended_until: Time | None = None
    """Just after the last of them. As a filter, it leaves out those that fail later."""


class Overview(Record):
    step_seconds: int
    points: list[Point]
    unfinished: dict[str, int]
    failures: list[FailureGroup]
    """The runs that failed in the span and have not been replayed, the commonest cause first."""
    rebuilding: bool
    """The index is still catching up, so the figures are low."""
    more_failures: int = 0
    """How many causes were left out of `failures`."""
    retrying: list[FailureGroup] = []
    """The runs that wait for a retry, by the cause of their last attempt."""
    more_retrying: int = 0


class RulesView(Record):
    text: str
    rules: list[str]
    warnings: list[str] = []
    """The conditions that may never hold, each with its line."""
    removed: list[str] = []
    """In the answer to a PUT: the names of the rules that are no longer in force."""


class KeyRotation(Record):
    key_id: str
    resealed: int


class TenantView(Record):
    name: str
    installations: int
    stored_bytes: int
    quota_bytes: int
    record: bool


class ScheduleView(Record):
    """One schedule of one installation."""

    tenant: str
    app: str
    name: str
    when: str
    """Its cron line, or its period."""
    timezone: str
    paused: bool
    next: list[Time]
    """The next times. A tick is made `offset_seconds` after its time."""
    offset_seconds: float
    last_run_id: str | None
    """Of the last tick that was not skipped."""


class DelayedEvent(Record):
    """An event that a handler has emitted, and that is not yet due."""

    event_id: str
    tenant: str
    app: str
    type: str
    due_at: Time
    correlation_id: str
    emitted_by: str


class StartedRun(Record):
    run_id: str
    correlation_id: str
