"""What may name a tenant or an app, and the IDs that we make."""

import hashlib
import re
import secrets
import time
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, Field

from runner.errors import InvalidInput
from runner.model.text import dumps

TENANT = r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}"
NAME = r"[a-z0-9][a-z0-9_-]{0,62}"
SECRET_NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
_TENANT = re.compile(TENANT)

TenantName = Annotated[str, Field(pattern=f"^{TENANT}$")]
Name = Annotated[str, Field(pattern=f"^{NAME}$")]
SecretName = Annotated[str, Field(pattern=f"^{SECRET_NAME}$")]


def _names_a_function(call: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", call):
        raise ValueError('write it as "module:function"')
    return call


Call = Annotated[str, AfterValidator(_names_a_function)]


def is_tenant(text: str) -> bool:
    return _TENANT.fullmatch(text) is not None


def check_tenant(text: str) -> str:
    if not is_tenant(text):
        raise InvalidInput(
            f"{text[:140]!r} is not a tenant name. Use 1 to 128 letters, digits, '_' and '-', "
            "starting with a letter or a digit."
        )
    return text


def is_name(text: str) -> bool:
    return re.fullmatch(NAME, text) is not None


def check_name(text: str, what: str) -> str:
    if not is_name(text):
        raise InvalidInput(
            f"{text[:80]!r} is not a valid {what} name. Use 1 to 63 lower-case letters, digits, "
            "'_' and '-', starting with a letter or a digit."
        )
    return text


@lru_cache(maxsize=1024)
def trial_tenant_of(developer: str) -> str:
    """The name of a developer's test tenant."""
    readable = re.sub(r"[^a-z0-9]+", "-", developer.lower())[:24].strip("-")
    return f"test-{readable}-{digest('test tenant', developer)[:12]}"


def new_id(prefix: str) -> str:
    """A unique ID. IDs sort in order of time."""
    milliseconds = time.time_ns() // 1_000_000
    return f"{prefix}_{milliseconds:011x}{secrets.token_hex(7)}"


def digest(*parts: object) -> str:
    """A name for outside text that is safe in a subject or a path."""
    return hashlib.blake2b(dumps(parts), digest_size=16).hexdigest()
