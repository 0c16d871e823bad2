"""Opens an installation's iparams for a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from runner.model.catalog import Installation
from runner.model.iparams import Iparam, resolve, secret_names
from runner.model.masking import Masker, texts_in
from runner.store.keyring import Keyring


@dataclass(slots=True)
class Iparams:
    values: dict[str, Any]
    faults: list[str]
    secrets: list[str]
    hidden: list[str]
    """The text in a lone file's iparams, which is never shown but may be logged."""

    def masker(self) -> Masker:
        return Masker(self.secrets)


def open_iparams(
    keyring: Keyring, installation: Installation, declared: Mapping[str, Iparam] | None
) -> Iparams:
    stored = keyring.open(installation.sealed, installation.purpose)
    values, faults = resolve(declared, stored)
    secret = [stored.get(name) for name in {*installation.secret, *secret_names(declared)}]
    hidden = [stored.get(name) for name in installation.hidden]
    return Iparams(values, faults, list(texts_in(secret)), list(texts_in(hidden)))
