"""Finds text that its name or its shape shows to be a credential, though nobody declared it one."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_plus

from runner.model.events import is_credential
from runner.model.masking import MASK
from runner.model.text import loads

MAX_LEARNED = 200
"""More credentials than this cannot be masked in good time."""
_SHORTEST_COOKIE = 12
_SHORTEST_TOKEN = 8
_SHORTEST_SEARCHED = 8
_NAME_TAIL = 32
"""How many characters at the end of a field's name are searched."""
_KEY_KINDS = ("api", "access", "secret", "private")
_AFTER_A_KEY_KIND = "|".join(f"(?<={kind})|(?<={kind}[_-])" for kind in _KEY_KINDS)
# The pattern for each name of a credential, under the plain word that the name starts with.
_NAMES = {
    **{word: word for word in ("token", "secret", "authorization", "cookie", "jwt", "bearer")},
    "signature": "signature",
    "credential": "credentials?",
    "passw": "passw(?:or)?d",
    "key": f"(?:{_AFTER_A_KEY_KIND}|(?<=[?&]))key",
}
_NAME = f"(?:{'|'.join(_NAMES.values())})"
_ENDS_IN_A_NAME = re.compile(_NAME + "$", re.I)
_AFTER_A_NAME = re.compile(
    _NAME
    + r'(?:"\s{0,9}:\s{0,9}"((?:[^"\\]|\\.){4,8192})"'  # JSON
    + r"|=([^&\s\"';<]{4,8192})"  # a query or a form
    + r"|>([^<>\s]{4,8192})</)",  # XML
    re.I,
)
_IN_A_URL = re.compile(r"://[^/@\s:]{0,200}:([^/@\s]{4,200})@")
_PREFIXES = [
    *("sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"),  # Stripe
    *("gho_", "ghp_", "ghs_", "ghu_", "ghr_"),  # GitHub
]
# A JWT, a Slack token, or a token with one of the prefixes.
_KNOWN_SHAPE = re.compile(
    r"(?<![\w-])(?:eyJ[\w-]{8,4096}\.[\w-]{8,8192}\.|xox[a-z]-|"
    + "|".join(_PREFIXES)
    + r")[\w-]{8,4096}"
)
_SHORT_TEXT = 200
_HINT = re.compile("|".join([*_NAMES, "eyj", "xox", *_PREFIXES, "@"]))
"""A text that holds a credential has one of these, in some letter case."""
_FLAGS = {"true", "false", "null", "none"}  # masking these would break the JSON around them


def credentials_in(value: Any, name: str = "") -> Iterator[str]:
    """The credentials in a JSON value, which is held by a field called `name`.

    Each is given both as written and decoded, since code passes on the decoded form.
    """
    found: list[str] = []
    _collect(value, _is_telling(name[-_NAME_TAIL:]), found)
    return (form for text in found for form in _forms(text))


@lru_cache(maxsize=1024)
def _is_telling(end_of_name: str) -> bool:
    return _ENDS_IN_A_NAME.search(end_of_name) is not None


def _collect(value: Any, has_telling_name: bool, found: list[str]) -> None:
    if isinstance(value, str):
        if has_telling_name:
            found.append(value)
        size = len(value)
        if size > _SHORT_TEXT or (size >= _SHORTEST_SEARCHED and _HINT.search(value.lower())):
            found += _found_in(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            _collect(item, _is_telling(key[-_NAME_TAIL:]), found)
    elif isinstance(value, list):
        for item in value:
            _collect(item, has_telling_name, found)


def _found_in(text: str) -> Iterator[str]:
    """The credentials inside a text.

    This runs on a worker's event loop, so it first searches for plain words, which is far quicker
    than searching for the patterns.
    """
    # Going through ASCII keeps the length, so a position in `lowered` is the same in `text`.
    lowered = text.encode("ascii", "replace").lower().decode()
    for word in _NAMES:
        end = 0
        while (at := lowered.find(word, end)) >= 0:
            if match := _AFTER_A_NAME.match(text, at):
                end = match.end()
                yield match[1] or match[2] or match[3]
            else:
                end = at + 1
    if any(prefix in text for prefix in ("eyJ", "xox", *_PREFIXES)):
        yield from _KNOWN_SHAPE.findall(text)
    yield from _IN_A_URL.findall(text)


def _forms(text: str) -> Iterator[str]:
    if text.lower() in _FLAGS:
        return
    yield from (text, unquote_plus(text))
    if "\\" in text:
        try:
            yield loads(f'"{text}"'.encode())
        except ValueError:
            pass  # it was not JSON


def _pairs(headers: Any) -> list[list[str]]:
    """The well-formed headers. A recorded call may have been refused for its malformed ones."""
    if not isinstance(headers, list):
        return []
    pairs = [each for each in headers if type(each) in (list, tuple) and len(each) == 2]
    return [[name, value] for name, value in pairs if type(name) is str and type(value) is str]


def credentials_in_headers(headers: Any) -> Iterator[str]:
    for name, value in _pairs(headers):
        name = name.lower()
        if name in ("cookie", "set-cookie"):
            cookies = value.split(";")
            if name == "set-cookie":  # after its first pair, it has only attributes
                cookies = cookies[:1]
            for cookie in cookies:
                content = cookie.partition("=")[2]
                if len(content) >= _SHORTEST_COOKIE:
                    yield content
        elif is_credential(name) and not re.search("authenticate|scope", name):
            token = value.rpartition(" ")[2]  # after any scheme, such as "Bearer"
            if len(token) >= _SHORTEST_TOKEN:
                yield token


def masked_headers(headers: Any) -> list[list[str]]:
    def hide(name: str, value: str) -> str:
        if name.lower() == "set-cookie":
            # Only the cookie's value is masked, so that the session still works in playback.
            return re.sub(r"=[^;]*", f"={MASK}", value, count=1)
        return MASK

    return [
        [name, hide(name, value) if is_credential(name) else value]
        for name, value in _pairs(headers)
    ]
