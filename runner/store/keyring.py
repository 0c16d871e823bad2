"""Encrypts secrets at rest. Each value names its key, so keys can be rotated."""

import base64
import hashlib
import os
import secrets
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from runner.errors import SetupError
from runner.model.text import dumps, loads

_SHORTEST_KEY = 32


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, readable by its owner alone from the start."""
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


class Keyring:
    """The encryption keys: those of the setting if it is given, else those in `file`."""

    def __init__(self, configured: str | None, file: Path) -> None:
        self.file = None if configured else file
        self._configured = configured
        if self.file is not None and not self.file.exists():
            write_private(self.file, secrets.token_urlsafe(32) + "\n")
        self._load()

    def _load(self) -> None:
        text = self.file.read_text("utf-8-sig") if self.file else self._configured or ""
        keys = text.replace(",", " ").split()
        if not keys or min(map(len, keys)) < _SHORTEST_KEY:
            raise SetupError(
                f"Each secret key needs {_SHORTEST_KEY} characters or more. "
                "Make one with `openssl rand -base64 32`."
            )
        raw = [hashlib.sha256(key.encode()).digest() for key in keys]
        self._keys = {hashlib.sha256(key).hexdigest()[:12]: AESGCM(key) for key in raw}
        self.current = next(iter(self._keys))

    def has(self, key_id: str) -> bool:
        if key_id not in self._keys:
            self._load()  # another process on this machine may have rotated it
        return key_id in self._keys

    def add_key(self) -> None:
        """Old keys stay in the file, since backups need them."""
        if self.file is not None:
            write_private(self.file, f"{secrets.token_urlsafe(32)}\n{self.file.read_text()}")
            self._load()

    def seal(self, value: object, purpose: str) -> str:
        """`purpose` ties the value to its place, so it cannot be moved to another tenant's."""
        nonce = os.urandom(12)
        sealed = self._keys[self.current].encrypt(nonce, dumps(value), purpose.encode())
        return f"{self.current}:{base64.b64encode(nonce + sealed).decode()}"

    def open(self, sealed: str, purpose: str) -> Any:
        key_id, _, text = sealed.partition(":")
        data = base64.b64decode(text)
        try:
            if self.has(key_id):
                return loads(self._keys[key_id].decrypt(data[:12], data[12:], purpose.encode()))
        except InvalidTag:
            raise SetupError("A stored secret has been altered. Set it again.") from None
        raise SetupError(f"The key {key_id} is missing. Add it to `secret_keys`.")

    def reseal(self, sealed: str, purpose: str) -> str:
        return self.seal(self.open(sealed, purpose), purpose)
