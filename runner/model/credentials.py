"""Finds text that its name or its shape shows to be a credential, though nobody declared it one."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote_plus

from runner.model.events import is_credential
from runner.model.masking import MASK
from runner.model.text import loads

MAX_LEARNED = 200
"""More credentials than this cannot be masked in good time."""
_SHORTEST_COOKIE = 12
_SHORTEST_TOKEN = 8
_KEY_OF = "|".join(f"(?<={x})|(?<={x}[_-])" for x in ("api", "access", "secret", "private"))
# Each name, by the word that it starts with.
_NAMES = {
    **{word: word for word in ("token", "secret", "authorization", "cookie", "jwt", "bearer")},
    "signature": "signature",
    "credential": "credentials?",
    "passw": "passw(?:or)?d",
    "key": f"(?:{_KEY_OF}|(?<=[?&]))key",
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
_PREFIXES = [f"{kind}k_{mode}_" for kind in "sr" for mode in ("live", "test")]
_PREFIXES += ["whsec_", *(f"gh{kind}_" for kind in "opsur")]
_KNOWN_SHAPE = re.compile(
    r"(?<![\w-])(?:eyJ[\w-]{8,4096}\.[\w-]{8,8192}\.|xox[a-z]-|"
    + "|".join(_PREFIXES)
    + r")[\w-]{8,4096}"
)
_FLAGS = {"true", "false", "null", "none"}  # masking these would break the JSON around them


def credentials_in(value: Any, name: str = "") -> Iterator[str]:
    """Each is given as written and decoded, since code passes on the second."""
    if isinstance(value, str):
        if _ENDS_IN_A_NAME.search(name[-32:]):
            yield from _forms(value)
        for text in _found_in(value) if len(value) >= 8 else ():
            yield from _forms(text)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from credentials_in(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from credentials_in(item, name)


def _found_in(text: str) -> Iterator[str]:
    """This runs on a worker's loop, and words are far quicker to search for than patterns."""
    lowered = text.encode("ascii", "replace").lower().decode()  # of the same length
    for word in _NAMES:
        end = 0
        while (at := lowered.find(word, end)) >= 0:
            match = _AFTER_A_NAME.match(text, at)
            end = match.end() if match else at + 1
            if match:
                yield match[1] or match[2] or match[3]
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


def _pairs(headers: Any) -> Iterator[tuple[str, str]]:
    """A recorded call may have been refused for its shape, so nothing is assumed of it."""
    for header in headers if isinstance(headers, list) else ():
        match header:
            case [str(name), str(value)]:
                yield name, value


def credentials_in_headers(headers: Any) -> Iterator[str]:
    for name, value in _pairs(headers):
        name = name.lower()
        if name in ("cookie", "set-cookie"):
            # After its first pair, Set-Cookie has only attributes.
            cookies = value.split(";") if name == "cookie" else value.split(";")[:1]
            values = (cookie.partition("=")[2] for cookie in cookies)
            yield from (text for text in values if len(text) >= _SHORTEST_COOKIE)
        elif is_credential(name) and not re.search("authenticate|scope", name):
            token = value.rpartition(" ")[2]  # after any scheme, such as "Bearer"
            if len(token) >= _SHORTEST_TOKEN:
                yield token


def masked_headers(headers: Any) -> list[list[str]]:
    def hide(name: str, value: str) -> str:
        if name.lower() == "set-cookie":  # still a cookie, so that the session works in playback
            return re.sub(r"=[^;]*", f"={MASK}", value, count=1)
        return MASK if is_credential(name) else value

    return [[name, hide(name, value)] for name, value in _pairs(headers)]
