"""Finds the server and its token, and gives the options of an HTTP client for it."""

import json
from typing import Any

import httpx

from runner.errors import InvalidInput, Unavailable


def _find(url: str | None, token: str | None) -> tuple[str, str]:
    """What is not given comes from the settings, and then from the data folder."""
    if url and token:
        return url, token
    from runner.settings import CONNECTION, load_settings

    settings = load_settings()
    url = url or settings.url
    token = token or (settings.token.get_secret_value() if settings.token else None)
    file = settings.data / CONNECTION
    try:
        connection = {} if url and token else dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        connection = {}
    url = url or connection.get("api_url")
    if not url:
        raise Unavailable(
            f"No server was found: {file} cannot be read. Start one with `hookrunner serve`, or "
            "set HOOKRUNNER_URL and HOOKRUNNER_TOKEN."
        )
    # The local token is never sent to another server.
    is_local = connection.get("api_url") == url.rstrip("/")
    return url, token or (is_local and connection.get("token")) or ""


def http_options(url: str | None, token: str | None, timeout: float) -> dict[str, Any]:
    url, token = _find(url, token)
    token = token.strip()
    try:
        valid = (
            httpx.URL(url).scheme in ("http", "https") and token.isascii() and token.isprintable()
        )
    except httpx.InvalidURL:
        valid = False
    if not valid:
        raise InvalidInput(
            "The URL must start with http:// or https://, and the token must be plain text."
        )
    return {
        "base_url": url,
        "headers": {"authorization": f"Bearer {token}"} if token else {},
        "timeout": httpx.Timeout(timeout, connect=5),
        # Loading certificates is slow, and HTTP has none to check.
        "verify": httpx.URL(url).scheme == "https",
        "trust_env": httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
    }
