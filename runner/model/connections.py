"""An OAuth 2 connection: as app.toml declares it, and as a tenant has granted it."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from runner.model.base import Input, Lowered, Record
from runner.model.events import check_path, is_credential
from runner.model.network import is_host_pattern, is_one_domain
from runner.model.placeholders import IPARAMS, SECRETS, Template, placeholders_in, with_each_as
from runner.model.times import Time

_LONGEST_LEAD = 300
_OURS = {"client_id", "client_secret", "redirect_uri", "response_type", "state", "scope", "code"}
_OURS |= {"code_challenge", "code_challenge_method", "code_verifier", "grant_type", "refresh_token"}

ClientAuth = Literal["body", "header"]


def parts_of(url: str) -> SplitResult:
    """With a star for each placeholder."""
    return urlsplit(with_each_as(url, "*"))


def _is_endpoint(url: str) -> str:
    url = url.strip()
    parts = parts_of(url)
    host = parts.hostname or ""
    is_plain = url.isascii() and " " not in url and not parts.fragment
    has_host = is_host_pattern(parts.netloc) or ("*" in host and "@" not in parts.netloc)
    if parts.scheme not in ("http", "https") or not has_host or not is_plain or parts.port == 0:
        raise ValueError('write a URL such as "https://login.example.com/oauth/token"')
    if "*" in host and not (is_host_pattern(parts.netloc) and is_one_domain(host)):
        raise ValueError(
            "a tenant may not choose the host that gets the app's secret, but only its first "
            'part, as in "https://{iparams.shop}.example.com/token"'
        )
    return url


def _is_extra(name: str) -> str:
    if name in _OURS:
        raise ValueError(f"the host sets {name} itself")
    return name


def _is_public_field(path: str) -> str:
    if "token" in path.lower() or is_credential(path.rpartition(".")[2]):
        raise ValueError("this looks like a credential, which a handler is never given")
    return check_path(path)


Endpoint = Annotated[Template, AfterValidator(_is_endpoint)]
Extras = Annotated[dict[Annotated[str, AfterValidator(_is_extra)], Template], Field(max_length=20)]
Scopes = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=300)]],
    BeforeValidator(lambda value: value.split() if isinstance(value, str) else value),
    Field(max_length=200),
]


class Connection(Input):
    """One [connections.NAME] table. With no `authorize_url`, it uses client credentials."""

    label: str = Field("", max_length=100)
    authorize_url: Endpoint | None = None
    token_url: Endpoint
    revoke_url: Endpoint | None = None
    revoke_by: Annotated[Literal["form", "json", "path"], Lowered] = "form"
    """A POST as in RFC 7009, or a DELETE with the token in its JSON or at the end of its path."""
    client_id: Annotated[Template, Field(min_length=1)]
    client_secret: Template | None = None
    """A name from `secrets`, or a placeholder."""
    client_auth: Annotated[ClientAuth, Lowered] | None = None
    """Where the client's ID and secret go. By default, wherever the provider takes them."""
    scopes: Scopes = []
    scope_separator: Literal[" ", ","] = " "
    authorize_params: Extras = {}
    token_params: Extras = {}
    account: list[Annotated[str, AfterValidator(_is_public_field)]] = Field([], max_length=20)
    """The fields of the provider's reply that the handler gets, such as "instance_url"."""

    @model_validator(mode="after")
    def _can_get_a_token(self) -> Self:
        if self.authorize_url is None and self.client_secret is None:
            raise ValueError("give an `authorize_url`, or a `client_secret` for client credentials")
        return self

    @property
    def needs_the_tenant(self) -> bool:
        return self.authorize_url is not None

    @property
    def secret_template(self) -> str | None:
        if self.client_secret is None or placeholders_in(self.client_secret):
            return self.client_secret
        return f"{{{SECRETS}{self.client_secret}}}"

    @property
    def shown_placeholders(self) -> list[str]:
        """Those in what the tenant's browser is sent to, or that errors may quote."""
        urls = (self.authorize_url, self.token_url, self.revoke_url)
        client_id = self.client_id if self.needs_the_tenant else None
        return placeholders_in(*urls, client_id, *self.authorize_params.values())

    @property
    def sent_placeholders(self) -> list[str]:
        """Those in what the host sends to the provider."""
        return placeholders_in(self.client_id, self.secret_template, *self.token_params.values())

    @property
    def is_the_developers_own(self) -> bool:
        """Whether its token stands for the developer, and not for a tenant."""
        is_tenants = all(each.startswith(IPARAMS) for each in self.sent_placeholders)
        return not self.needs_the_tenant and not is_tenants


class Grant(Record):
    """What a provider has given one installation. It is stored only encrypted."""

    id: str
    """The same across refreshes."""
    issuer: str
    """A digest of who gave it and to which client. Its tokens are never sent to another."""
    declared: dict[str, Any]
    """The connection as app.toml had it then."""
    connected_at: Time
    scopes: list[str]
    """Those that were asked for."""
    client_auth: ClientAuth
    account: dict[str, Any] = {}
    access_token: str = Field("", repr=False)
    refresh_token: str = Field("", repr=False)
    obtained_at: float = 0
    expires_at: float | None = None
    lost: str | None = None
    """Why it is of no more use. It then has no tokens."""
    lost_at: Time | None = None

    @property
    def spec(self) -> Connection:
        return Connection.model_validate(self.declared, extra="ignore")

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    def is_due(self, now: float) -> bool:
        """For a refresh: in the last quarter of its life, and at most five minutes early."""
        if self.expires_at is None:
            return False
        return self.has_expired(now + min((self.expires_at - self.obtained_at) / 4, _LONGEST_LEAD))

    def as_lost(self, reason: str, now: datetime) -> Self:
        erased = {"access_token": "", "refresh_token": ""}
        return self.model_copy(update={"lost": reason, "lost_at": now, **erased})
