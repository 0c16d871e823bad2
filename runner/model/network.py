"""Which hosts a handler may call, and which addresses nobody may."""

import ipaddress
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from runner.model.base import Input
from runner.model.placeholders import TOKEN, Template, placeholders_in
from runner.model.rates import RateText

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
_Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
METHODS: tuple[str, ...] = get_args(_Method)
Method = Annotated[
    _Method,
    BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value),
]
Ports = Annotated[
    list[Annotated[int, Field(ge=1, le=65535)]],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    Field(min_length=1, max_length=100),
]

OF_THE_CONNECTION = frozenset(
    {"host", "connection", "content-length", "transfer-encoding", "upgrade", "te", "expect"}
    | {"keep-alive", "proxy-authorization", "proxy-connection"}
)
"""The headers that belong to the host's connection, and never to an app."""

_HOST = re.compile(r"(\*|(?:\*\.)?[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?")
# Ranges that some Python versions call global, and Azure's metadata address, which is public.
_NEVER_PUBLIC = [
    ipaddress.ip_network(text)
    for text in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/23", "3fff::/20")
]
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def canonical_host(host: str) -> str:
    host = host.strip().lower().rstrip(".")
    return host if host.isascii() else host.encode("idna").decode()


def is_host_pattern(host: str) -> bool:
    return _HOST.fullmatch(canonical_host(host)) is not None


def is_one_domain(host: str) -> bool:
    """Whether a pattern stays within one domain, as "*.example.com" does and "*.com" does not."""
    return not host.startswith("*") or len(list(filter(None, host.split(".")))) > 2


def _is_header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,100}", name):
        raise ValueError('write a header\'s name, such as "X-Api-Key"')
    if name.lower() in OF_THE_CONNECTION:
        raise ValueError(f"the host sets {name} itself")
    return name


HeaderName = Annotated[str, AfterValidator(_is_header_name)]


class BasicAuth(Input):
    username: Template = ""
    password: Template = ""


class NetworkRule(Input):
    """A host that a handler may call, given by name or by the iparam that holds it."""

    host: str | None = None
    iparam: str | None = None
    methods: list[Method] | None = None
    tcp: Ports | None = None
    """The ports of raw connections. An entry with these allows no HTTP calls."""
    rate: RateText | None = None
    headers: dict[HeaderName, Template] = Field({}, max_length=20)
    query: dict[Annotated[str, Field(min_length=1)], Template] = Field({}, max_length=20)
    basic_auth: BasicAuth | None = None
    connection: str | None = None
    """With the last three, what the host adds to each call, in place of the handler's own."""

    @field_validator("host")
    @classmethod
    def _is_host(cls, host: str | None) -> str | None:
        if host is None:
            return None
        host = canonical_host(host)
        if not is_host_pattern(host):
            raise ValueError('write a host such as "api.example.com", with no scheme or path')
        return host

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if (self.host is None) == (self.iparam is None):
            raise ValueError("give either `host` or `iparam`")
        if self.tcp is not None and self.methods is not None:
            raise ValueError("`tcp` allows no HTTP, so give `methods` an entry of their own")
        if self.tcp is not None and self.rate is not None:
            raise ValueError("`rate` paces HTTP calls, which an entry with `tcp` does not allow")
        self._check_additions()
        target = self._target({})
        if self.tcp is not None and target is not None and target[1] is not None:
            raise ValueError("write the host with no port, since `tcp` lists the ports")
        return self

    def _check_additions(self) -> None:
        if self.tcp is not None and self.adds_to_calls:
            raise ValueError("the host can add nothing to the raw connections that `tcp` allows")
        if TOKEN in self.placeholders and self.connection is None:
            raise ValueError("{token} needs a `connection`")
        has_header = "authorization" in map(str.lower, self.headers)
        if has_header + (self.basic_auth is not None) + self.adds_bearer_token > 1:
            raise ValueError(
                "`connection`, `basic_auth` and an Authorization header each set that header. "
                "Keep one, or say with {token} where the connection's token goes"
            )

    @property
    def adds_to_calls(self) -> bool:
        return bool(self.headers or self.query or self.basic_auth or self.connection)

    @property
    def adds_bearer_token(self) -> bool:
        return self.connection is not None and TOKEN not in self.placeholders

    @property
    def placeholders(self) -> list[str]:
        login = (self.basic_auth.username, self.basic_auth.password) if self.basic_auth else ()
        return placeholders_in(*self.headers.values(), *self.query.values(), *login)

    def allows(self, method: str) -> bool:
        return self.methods is None or method in self.methods

    def describe(self) -> str:
        where = self.host or f"the host of iparam {self.iparam}"
        if self.tcp is not None:
            return f"{where} (raw TCP to port {', '.join(map(str, self.tcp))})"
        return f"{where} ({', '.join(self.methods)})" if self.methods else where

    def _target(self, iparams: Mapping[str, Any]) -> tuple[str, int | None] | None:
        """The host pattern and the port that the rule allows. A port of None means any."""
        if self.host is not None:
            found = _HOST.fullmatch(self.host)
            assert found is not None
            pattern, port = found.groups()
            return pattern.strip("[]"), int(port) if port else None
        value = iparams.get(self.iparam or "")
        if not isinstance(value, str):
            return None
        authority = value.partition("//")[2].partition("/")[0]
        if "*" in authority:  # an iparam names one host, and is never a pattern
            return None
        try:
            url = urlsplit(value if "//" in value else f"//{value}")
            host = canonical_host(url.hostname or "")
            return (host, url.port) if host and "*" not in host else None
        except ValueError:
            return None

    def covers_host(self, host: str, port: int | None, iparams: Mapping[str, Any]) -> bool:
        target = self._target(iparams)
        if target is None:
            return False
        pattern, allowed_port = target
        if allowed_port is not None and allowed_port != port:
            return False
        if pattern.startswith("*"):
            return host.endswith(pattern.removeprefix("*"))
        return host == pattern

    def covers(self, other: "NetworkRule") -> bool:
        """Whether `other` asks for nothing beyond this rule."""
        if (self.tcp is None) != (other.tcp is None):
            return False
        if not set(other.tcp or ()) <= set(self.tcp or ()):
            return False
        if self.methods is not None and (
            other.methods is None or not set(other.methods) <= set(self.methods)
        ):
            return False
        target = other._target({})
        if target is None:  # `other` takes its host from an iparam
            return self.iparam == other.iparam
        host, port = target
        return self.covers_host(host, port, {})


def _is_http_only(rule: NetworkRule) -> NetworkRule:
    if rule.tcp is not None or rule.rate is not None:
        raise ValueError("only an app can have `tcp` or `rate`")
    if rule.adds_to_calls:
        raise ValueError("only an app can have the host add to its calls")
    return rule


HttpRule = Annotated[NetworkRule, AfterValidator(_is_http_only)]


def http_rules_for(
    rules: Sequence[NetworkRule], iparams: Mapping[str, Any], host: str, port: int
) -> list[NetworkRule]:
    host = canonical_host(host)
    return [rule for rule in rules if rule.tcp is None and rule.covers_host(host, port, iparams)]


def allows_raw(
    rules: Sequence[NetworkRule], iparams: Mapping[str, Any], host: str, port: int
) -> bool:
    host = canonical_host(host)
    return any(port in (rule.tcp or ()) and rule.covers_host(host, port, iparams) for rule in rules)


def raw_advice(host: str, port: int) -> str:
    shown = f"[{host}]" if ":" in host else host
    return f'a [[network]] entry with the lines host = "{shown}" and tcp = [{port}]'


def call_refusal(
    rules: Sequence[NetworkRule], iparams: Mapping[str, Any], method: str, host: str, port: int
) -> str | None:
    """Why the rules do not allow this HTTP call, or None if they do."""
    matching = http_rules_for(rules, iparams, host, port)
    if not matching:
        return f'The host {host} is not declared. Add it to app.toml: [[network]] host = "{host}".'
    if not any(rule.allows(method) for rule in matching):
        return f"{method} to {host} is not declared. Add it to `methods` under [[network]]."
    return None


def is_within(text: str, networks: Iterable[Network]) -> bool:
    address = ipaddress.ip_address(text.partition("%")[0])
    return any(address in network for network in networks)


def address_allowed(text: str, private: Iterable[Network] = ()) -> bool:
    """Whether an address is public, or in a `private` range that the operator has opened."""
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address):  # judge an IPv4 address in disguise as itself
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if any(address in network for network in private):
        return True
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    special = address.is_multicast or any(address in network for network in _NEVER_PUBLIC)
    return address.is_global and not special
