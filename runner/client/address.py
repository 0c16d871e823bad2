"""Finds the server and its token, and gives the options of an HTTP client for it."""

import json
from pathlib import Path
from typing import Any, TypedDict

import httpx

from runner.errors import InvalidInput, Unavailable

_CONNECT_TIMEOUT = 5
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


class HttpOptions(TypedDict):
    """Keyword arguments that both `httpx.Client` and `httpx.AsyncClient` take."""

    base_url: str
    headers: dict[str, str]
    timeout: httpx.Timeout
    verify: bool
    trust_env: bool


def _read_connection(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _find_server(url: str | None, token: str | None) -> tuple[str, str]:
    """The URL and the token. What is not given comes from the settings, then the data folder."""
    if url and token:
        return url, token
    from runner.settings import CONNECTION, load_settings

    settings = load_settings()
    url = url or settings.url
    if not token and settings.token:
        token = settings.token.get_secret_value()
    if url and token:
        return url, token

    file = settings.data / CONNECTION
    connection = _read_connection(file)
    url = url or connection.get("api_url")
    if not url:
        raise Unavailable(
            f"No server was found: {file} cannot be read. Start one with `hookrunner serve`, or "
            "set HOOKRUNNER_URL and HOOKRUNNER_TOKEN."
        )
    # The local token is never sent to another server.
    is_local = connection.get("api_url") == url.rstrip("/")
    if not token and is_local:
        token = connection.get("token")
    return url, token or ""


def _is_http_url(url: str) -> bool:
    try:
        return httpx.URL(url).scheme in ("http", "https")
    except httpx.InvalidURL:
        return False


def http_options(url: str | None, token: str | None, timeout: float) -> HttpOptions:
    url, token = _find_server(url, token)
    token = token.strip()
    token_is_plain = token.isascii() and token.isprintable()
    if not _is_http_url(url) or not token_is_plain:
        raise InvalidInput(
            "The URL must start with http:// or https://, and the token must be plain text."
        )
    address = httpx.URL(url)
    return HttpOptions(
        base_url=url,
        headers={"authorization": f"Bearer {token}"} if token else {},
        timeout=httpx.Timeout(timeout, connect=_CONNECT_TIMEOUT),
        # Loading certificates is slow, and HTTP has none to check.
        verify=address.scheme == "https",
        # A proxy that the environment names could not reach a server on this machine.
        trust_env=address.host not in _LOOPBACK_HOSTS,
    )
