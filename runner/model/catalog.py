"""The records that every process keeps a copy of: apps, installations, sources and tokens."""

from typing import Any, Literal

from pydantic import Field, field_serializer, model_validator

from runner.errors import Unavailable
from runner.model.base import Record, Stored
from runner.model.events import Event
from runner.model.hooks import HookName
from runner.model.iparams import Iparam
from runner.model.manifest import Manifest
from runner.model.manifest_forms import THE_WHOLE, read_stored, stored_form
from runner.model.names import digest, trial_tenant_of
from runner.model.runs import Lane
from runner.model.times import Time

ALL = "all"
"""The group of the records that belong to no tenant and no app."""
Role = Literal["operator", "viewer", "developer", "tenant"]


def iparams_purpose(tenant: str, app: str) -> str:
    return f"iparams/{tenant}/{app}"


def source_purpose(tenant: str, name: str) -> str:
    return f"source/{tenant}/{name}"


def secret_purpose(app: str, name: str) -> str:
    return f"secret/{app}/{name}"


def grants_purpose(tenant: str, installation: str) -> str:
    return f"grants/{tenant}/{installation}"


def authorizations_purpose(tenant: str, installation: str) -> str:
    return f"authorizations/{tenant}/{installation}"


class Canary(Record):
    """A version that some installations run beside the live one."""

    version: int
    percent: float
    since: Time
    cut: int
    """An installation takes part if its lot is under this."""
    ignored: list[str] = []
    """The tenants that were failing already, and so are no evidence."""


class EndedCanary(Record):
    version: int
    outcome: str
    """`promoted`, `rolled_back` or `replaced`."""
    ended_at: Time
    reason: str | None = None
    """Why it rolled itself back, if it did."""


class Consent(Record):
    """Since when an app's wider versions wait for each tenant."""

    since: float
    version: int
    """What those that were installed before then count as having accepted."""
    once_live: list[int]
    """The versions that have been live since, the latest first."""


class App(Stored):
    name: str
    owner: str | None
    """The developer whose app it is; None for the operator's."""
    live: int | None = None
    live_since: float | None = None
    latest: int = 0
    deleted: bool = False
    """A deleted app keeps its name, so that its old runs never pass to another developer."""
    audience: list[str] | None = None
    """The tenants that may see and install it. None is everyone."""
    consent: Consent | None = None
    canary: Canary | None = None
    last_canary: EndedCanary | None = None

    def is_tested_in(self, tenant: str) -> bool:
        return self.owner is not None and tenant == trial_tenant_of(self.owner)

    @property
    def changed_at(self) -> float | None:
        """When a deploy or a canary last gave any installation another version."""
        times = (self.canary and self.canary.since, self.last_canary and self.last_canary.ended_at)
        return max([self.live_since or 0, *(time.timestamp() for time in times if time)]) or None


class Version(Stored):
    app: str
    number: int
    manifest: Manifest
    lone_file: bool
    bundle: str
    """The blob that holds its files and its compiled code."""
    wheels: list[str] = []
    created_at: Time
    created_by: str
    approved: bool = True
    only_staged: bool = False
    """It has been a canary, and never live."""
    unknown_keys: list[str] = Field([], exclude=True)
    """The parts of the stored manifest that this release cannot read, by their dotted paths."""
    stored_manifest: dict[str, Any] | None = Field(None, exclude=True)
    """The manifest as a later release stored it. Kept only if it has unknown keys."""

    @model_validator(mode="before")
    @classmethod
    def _read_manifest_tolerantly(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or not isinstance(fields.get("manifest"), dict):
            return fields
        manifest, unknown_keys = read_stored(fields["manifest"])
        stored = fields["manifest"] if unknown_keys else None
        return fields | {
            "manifest": manifest,
            "unknown_keys": unknown_keys,
            "stored_manifest": stored,
        }

    @field_serializer("manifest")
    def _write_manifest(self, manifest: Manifest) -> dict[str, Any]:
        return self.stored_manifest or stored_form(manifest)

    @property
    def whole_manifest(self) -> dict[str, Any]:
        return self.stored_manifest or self.manifest.model_dump()

    @property
    def declared(self) -> dict[str, Iparam] | None:
        """Its iparams. None for a lone file, which takes any."""
        return None if self.lone_file else self.manifest.declared

    @property
    def subscriptions_are_understood(self) -> bool:
        return not any(key.split(".")[0] in ("on", THE_WHOLE) for key in self.unknown_keys)

    def check_understood(self) -> None:
        """An unknown key may be a limit or a guard, so the app must not be used without it."""
        if self.unknown_keys:
            raise Unavailable(
                f"Version {self.number} of {self.app} was deployed by a later release, and this "
                f"process cannot read {', '.join(self.unknown_keys)} in its app.toml. Upgrade "
                "Hookrunner, or roll the app back."
            )


class Installation(Stored):
    id: str
    tenant: str
    app: str
    after: int
    """It gets only events stored after this one."""
    after_time: float | None = None
    """When that was the last event. A power loss may give its number to a later one."""
    sealed: str
    """The iparams, encrypted."""
    secret: list[str] = []
    """Iparams that were stored as secrets: masked in output, and never shown."""
    hidden: list[str] = []
    """Iparams of a lone file: never shown."""
    pinned: int | None = None
    held: bool = False
    """Pinned by a forced deploy, until its iparams fit the live version."""
    paused: bool = False
    resumed_at: float | None = None
    """When its last pause ended."""
    accepted: list[int] = []
    """The versions whose permissions the tenant has agreed to, the latest last."""
    accepted_at: float = 0
    unfit_for: int | None = None
    """A canary that its iparams do not fit."""
    created_at: Time
    updated_at: Time

    @property
    def purpose(self) -> str:
        return iparams_purpose(self.tenant, self.app)

    @property
    def lane(self) -> Lane:
        return Lane(self.tenant, self.app, self.id)

    @property
    def revision(self) -> str:
        """Changes whenever its iparams are saved, or its pin moves."""
        return digest(self.id, self.sealed, self.pinned)

    def was_there_for(self, event: Event) -> bool:
        if event.seq > self.after:
            return True
        return self.after_time is not None and event.stored_at > self.after_time


class Suspension(Stored):
    """The operator's pause, of one tenant's app or of a whole app. It outlives an uninstall."""

    reason: str
    since: Time
    lifted_at: float | None = None


class Standing(Stored):
    """How an installation's attempts have been going. One that has never failed has none."""

    failing: bool
    since: Time
    cause: str | None = None
    began_on_a_canary: bool = False
    on_hold: bool = False
    """Its runs wait, but for a probe now and then."""


class HookOrder(Record):
    """Asks a worker to run a hook and then, unless that refuses, to make the change."""

    hook: HookName
    before: Installation | None
    after: Installation
    """What it is to become. For an uninstall, the same as `before`."""
    version: int
    base_url: str
    deadline: float
    """Past this time nobody waits for the answer, so nothing may be changed."""


class AppSecret(Stored):
    app: str
    name: str
    sealed: str
    updated_at: Time

    @property
    def purpose(self) -> str:
        return secret_purpose(self.app, self.name)


class SealedGrants(Stored):
    """The grants of one installation's connections, by name."""

    sealed: str


class SourceOptions(Record):
    """What the general schemes need to be told, and what any scheme may be."""

    header: str | None = None
    hash: Literal["sha1", "sha256", "sha512"] = "sha256"
    encoding: Literal["hex", "base64"] = "hex"
    prefix: str = ""
    type_from: str | None = None
    """A dotted path into the body, or "header:Name"."""
    id_from: str | None = None
    tolerance: float = 300
    rate_limit: float | None = None
    """Deliveries a second."""
    signs: str = "{body}"
    """The text that an `hmac` sender signs."""
    header_format: str | None = None
    """Where {signature} and any {timestamp} stand in the header."""
    timestamp_from: str | None = None
    secret_encoding: Literal["text", "hex", "base64"] = "text"
    echo: str | None = None
    """Where a handshake has the text that it wants back."""
    parse_json: bool = False
    """Read a body that is JSON, or lines of it, as that, whatever it is labelled."""
    status: int | None = None
    content_type: str | None = None
    reply_from: str | None = None
    """The app whose handler answers the sender."""
    reply_timeout: float | None = None


class Source(Stored):
    tenant: str
    name: str
    scheme: str
    sealed: str
    """The secrets, encrypted, newest first."""
    secret_count: int
    options: SourceOptions
    created_at: Time

    @property
    def purpose(self) -> str:
        return source_purpose(self.tenant, self.name)

    @property
    def revision(self) -> str:
        """Changes whenever it is saved, since its secrets are then sealed anew."""
        return digest(self.sealed)

    def url_under(self, root: str) -> str:
        return f"{root}/hooks/{self.tenant}/{self.name}"


class Token(Stored):
    id: str
    name: str
    """Who holds it. Developer tokens with one name own the same apps."""
    role: Role
    tenant: str | None = None
    created_at: Time
    expires_at: Time | None = None
    revoked: bool = False
    test_tenant: str | None = None
    """Where a developer may try their own apps. Only `GET /v1/me` gives it."""


class TenantOptions(Stored):
    record: bool = True


class StoredRules(Stored):
    text: str


class Attachment(Stored):
    """Ties a budget to a tenant, or to one installation."""

    budget: str
    app: str | None


class KeyMark(Stored):
    """Names the key that secrets are encrypted with, so that a wrong one is noticed at start."""

    key_id: str
