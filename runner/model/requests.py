"""What the API is sent."""

import re
from base64 import b64decode
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from runner.model.base import Input, Lowered
from runner.model.catalog import Role
from runner.model.fixtures import check_base64
from runner.model.governance import Amount, Period
from runner.model.iparams import is_url
from runner.model.names import Name, TenantName
from runner.model.replies import is_withheld
from runner.model.rules import Action
from runner.model.times import Time
from runner.model.units import Duration

MAX_SECRET = 16 << 10
MAX_REPLY_TIMEOUT = 60

Label = Annotated[str, Field(min_length=1, max_length=256)]
Number = Annotated[int, Field(ge=1, le=2**53)]
Revision = Annotated[str, Field(max_length=100)]
Secrets = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=1024)]], Field(min_length=1, max_length=8)
]


def _is_web_url(text: str) -> str:
    if not is_url(text):
        raise ValueError("give an http or https URL")
    return text


def _check_content_type(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?", text.strip(), re.ASCII):
        raise ValueError('write it like "text/xml"')
    return text.strip()


def _check_echo(place: str) -> str:
    kind, has_kind, name = place.lower().partition(":")
    if has_kind and kind == "header":
        if not re.fullmatch(r"[a-z0-9_-]+", name.strip()) or is_withheld(name.strip()):
            raise ValueError("name a header of the sender's own, as in header:X-Hook-Secret")
        if name.strip() in ("content-type", "host"):
            raise ValueError("every delivery has that header, so all would pass for handshakes")
    return place


class AppFiles(Input):
    files: dict[str, str]
    """One .py file, or app.toml and the modules, by relative path. Data files may be here too."""
    data: dict[str, Annotated[str, AfterValidator(check_base64)]] = {}
    """Data files that `files` in app.toml names, in base64."""

    def upload(self) -> dict[str, str | bytes]:
        return {**self.files, **{name: b64decode(text) for name, text in self.data.items()}}


class Deploy(AppFiles):
    force: bool = False
    canary: float | None = Field(None, gt=0, lt=100, strict=True)
    """The percentage of installations that get it, in place of all."""
    audience: list[TenantName] | None = Field(None, max_length=5000)
    """Sets the app's audience before this version is live. Null leaves it as it is."""


class Promote(Input):
    force: bool = False


class PutAudience(Input):
    tenants: list[TenantName] | None = Field(max_length=5000)
    """Null is everyone."""
    was: list[TenantName] | None = Field(None, max_length=5000)
    """If given, even as null: the audience that was read. If it is another, nothing changes."""


class Suspend(Input):
    reason: str = Field("", max_length=2000)
    """The tenant sees it."""


class Accept(Input):
    version: Number | None = None
    """The version that the tenant was shown. If another is live by now, nothing is accepted."""


class Rollback(Input):
    version: Number | None = None
    """By default, the one before the live one."""
    force: bool = False


class Install(Input):
    iparams: dict[str, Any] | None = None
    """Replaces all the iparams, except that a secret which is left out stays. Null removes one."""
    set: dict[str, str] = {}
    """Values as a person types them, read by their declared types, on top of the rest."""
    version: Number | Literal["live"] | None = None
    """A version to pin to, or "live" to follow deploys again."""
    change: dict[str, Any] = {}
    """Values on top of the rest, as they are. Null removes one."""
    revision: Revision | None = None
    """The one that was read, or "" for none. If the installation has another, nothing changes."""


class PutSecret(Input):
    value: str = Field(min_length=1, max_length=MAX_SECRET)


class Authorize(Input):
    return_url: (
        Annotated[str, Field(max_length=2000, pattern="^[!-~]+$"), AfterValidator(_is_web_url)]
        | None
    ) = None
    """Where the browser goes afterwards, with `connected=NAME` or `error=…` added to the query."""


class PutSource(Input):
    scheme: Annotated[str, Lowered]
    secrets: Secrets | None = None
    """Null keeps those of the source that this replaces."""
    keep_options: bool = False
    """Keep each option of that source that this request leaves out."""
    revision: Revision | None = None
    """The one that was read. If the source has another, nothing changes."""
    header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")] | None = None
    hash: Annotated[Literal["sha1", "sha256", "sha512"], Lowered] = "sha256"
    encoding: Annotated[Literal["hex", "base64"], Lowered] = "hex"
    prefix: str = Field("", max_length=100)
    type_from: Label | None = None
    id_from: Label | None = None
    tolerance: Duration = 300
    rate_limit: float | None = Field(None, ge=0.001, le=1e9)
    signs: Label = "{body}"
    header_format: Label | None = None
    timestamp_from: Label | None = None
    secret_encoding: Annotated[Literal["text", "hex", "base64"], Lowered] = "text"
    echo: Annotated[Label, AfterValidator(_check_echo)] | None = None
    parse_json: bool = False
    status: int | None = Field(None, ge=200, le=299)
    content_type: Annotated[Label, AfterValidator(_check_content_type)] | None = None
    reply_from: Name | None = None
    reply_timeout: Annotated[Duration, Field(le=MAX_REPLY_TIMEOUT)] | None = None


class RotateSource(Input):
    secret: str = Field(min_length=1, max_length=1024)
    keep: int = Field(1, ge=0, le=7)
    """How many of the older secrets stay valid."""


class RetireSecrets(Input):
    revision: Revision | None = None
    """As in a PutSource, so that the newest secret is the one that its sender knows of."""


class CreateToken(Input):
    role: Annotated[Role, Lowered]
    name: Label | None = None
    tenant: TenantName | None = None
    expires_in: Duration | None = Field(None, le=100 * 366 * 86400)


class Replay(Input):
    fresh: bool = False
    """Do the finished steps again."""
    event: str | None = None
    """A body to use in place of the stored one."""
    expected_replays: int | None = Field(None, ge=0, le=2**53)
    """How many replays the run is known to have. If it has another number, none is made."""


class RunFilter(Input):
    """Chooses runs: those that are named, or else those that fit all the rest."""

    run_ids: list[Label] | None = Field(None, max_length=1000)
    tenant: TenantName | None = None
    app: Name | None = None
    version: Number | None = None
    """The one that a run ended on, such as a canary's."""
    cause: str | None = Field(None, max_length=1000)
    since: Time | None = None
    until: Time | None = None
    ended_since: Time | None = None
    """`since` and `until` go by a run's event. These two go by the end of its last attempt."""
    ended_until: Time | None = None
    limit: int = Field(100_000, ge=1, le=100_000)
    dry_run: bool = False

    def conditions(self) -> dict[str, Any]:
        names = RunFilter.model_fields.keys() - {"run_ids", "limit", "dry_run"}
        return {name: getattr(self, name) for name in names}


class ReplayMany(RunFilter):
    status: Literal["failed", "terminated", "completed"] = "failed"
    again: bool = False
    """Include runs that have been replayed before."""
    once: bool = False
    """With `run_ids`: skip those that have been replayed before, as a filter does."""
    fresh: bool = False


class PolicyCheck(Input):
    action: Action
    context: dict[str, Any] = {}
    tenant: TenantName | None = None
    app: Name | None = None


class PutRules(Input):
    text: str


class Decide(Input):
    note: str = Field("", max_length=2000)


class PutBudget(Input):
    limit: Amount
    tenant: TenantName | None = None
    app: Name | None = None
    period: Period | None = None
    exists: bool | None = None
    """True only changes a budget. False only adds one, and only for an app that is deployed."""


class Spend(Input):
    amount: Amount
    enforce: bool = True
    key: Label | None = None


class PutTenant(Input):
    record: bool


class StartBacktest(AppFiles):
    runs: int = Field(ge=1, le=10_000)
