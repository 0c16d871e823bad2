"""What takes a secret's place in a fixture: a value that its code can use as it did the secret."""

import base64
import json
import re
from functools import lru_cache
from typing import Any

from runner.model.names import digest

STAND_IN = "standin"
STAND_IN_HOST = "stand-in.invalid"
_PRIVATE_KEY = re.compile(r"-----BEGIN ((?:[A-Z]+ )?PRIVATE KEY)-----.+?-----END \1-----", re.S)
_DATABASE_URL = re.compile(r"(?:postgres|mysql|mariadb|redis|mongodb|amqp|smtp)[a-z0-9+]*(?=://)")
_LARGEST_RSA_BITS = 4096
_PUBLIC_FIELDS = ("type", "token_uri", "universe_domain")
"""In a service account's file. They say where its client calls, which the recording shows too."""


def stand_in_for(name: str, value: Any) -> Any:
    """The same shape, with all text replaced. A URL stays a URL, and a private key a key."""
    if isinstance(value, dict):
        return {key: stand_in_for(f"{name}.{key}", item) for key, item in value.items()}
    if isinstance(value, list):
        return [stand_in_for(f"{name}.{at}", item) for at, item in enumerate(value)]
    if not isinstance(value, str) or not value:
        return value
    if _PRIVATE_KEY.search(value) and (with_key := _with_throwaway_key(name, value)):
        return with_key
    if (decoded := _key_in_base64(value)) and (with_key := _with_throwaway_key(name, decoded)):
        return base64.b64encode(with_key.encode()).decode()
    text = f"{STAND_IN}{digest(name)[:17]}"  # also valid as base64, which keys often are
    if value.startswith(("http://", "https://")):
        return f"https://{STAND_IN_HOST}/{text}"
    if scheme := _DATABASE_URL.match(value):
        return f"{scheme[0]}://{text}.invalid/0"
    return text


def secret_stand_ins(secrets: dict[str, str]) -> dict[str, str]:
    return {name: stand_in_for(f"secrets.{name}", value) for name, value in secrets.items()}


def _key_in_base64(text: str) -> str | None:
    try:
        decoded = base64.b64decode(text).decode()
    except ValueError:
        return None
    return decoded if _PRIVATE_KEY.search(decoded) else None


def _with_throwaway_key(name: str, text: str) -> str | None:
    """For a key, or for JSON that holds one, as a service account's file does."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        fields = None
    if isinstance(fields, dict):
        replaced = stand_in_for(name, fields)
        if fields.get("type") == "service_account":
            replaced |= {field: fields[field] for field in _PUBLIC_FIELDS if field in fields}
        return json.dumps(replaced)
    found = _PRIVATE_KEY.search(text)
    assert found is not None
    is_on_one_line = "\\n" in found[0]  # as in an environment file; its code puts the lines back
    kind = _kind_of_key(found[1], found[0].replace("\\n", "\n"))
    if kind is None:
        return None
    key = _throwaway_key(found[1], *kind)
    return key.replace("\n", "\\n") if is_on_one_line else key


def _kind_of_key(label: str, pem: str) -> tuple[str, Any] | None:
    """Its algorithm, with its size or its curve. None if it is encrypted, or is no key."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

    try:
        key: Any
        if label.startswith("OPENSSH"):
            key = serialization.load_ssh_private_key(pem.encode(), None)
        else:
            key = serialization.load_pem_private_key(
                pem.encode(), None, unsafe_skip_rsa_key_validation=True
            )
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    if isinstance(key, rsa.RSAPrivateKey):
        return "rsa", min(max(key.key_size, 1024), _LARGEST_RSA_BITS)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return "ec", type(key.curve)
    for algorithm in (ed25519.Ed25519PrivateKey, ed448.Ed448PrivateKey):
        if isinstance(key, algorithm):
            return "edwards", algorithm
    return None


@lru_cache(maxsize=64)
def _throwaway_key(label: str, algorithm: str, parameter: Any) -> str:
    """Made once for each kind, since a backtest needs one for each of thousands of runs."""
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ec, rsa

    key: Any
    if algorithm == "rsa":
        key = rsa.generate_private_key(65537, parameter)
    elif algorithm == "ec":
        key = ec.generate_private_key(parameter())
    else:
        key = parameter.generate()
    formats = serialization.PrivateFormat
    by_label = {"PRIVATE KEY": formats.PKCS8, "OPENSSH PRIVATE KEY": formats.OpenSSH}
    form = by_label.get(label, formats.TraditionalOpenSSL)
    pem: bytes = key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())
    return pem.decode()
