"""An installation's iparams, as one attempt gets them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from runner.model.catalog import Installation
from runner.model.iparams import Iparam, resolve, secret_names
from runner.model.masking import texts_in
from runner.store.keyring import Keyring

Declared = Mapping[str, Iparam] | None


@dataclass(slots=True)
class Iparams:
    values: dict[str, Any]
    faults: list[str] = field(default_factory=list)
    """Why the values do not fit what the app declares."""
    secrets: list[str] = field(default_factory=list)
    """The text to mask in all that the attempt puts out."""
    hidden: list[str] = field(default_factory=list)
    """The text in a lone file's iparams, which is masked in recordings but may be logged."""


def fit_iparams(
    given: Mapping[str, Any],
    declared: Declared,
    also_secret: Iterable[str] = (),
    hidden: Iterable[str] = (),
) -> Iparams:
    """`also_secret` and `hidden` are names."""
    values, faults = resolve(declared, given)
    secret_values = [given.get(name) for name in {*also_secret, *secret_names(declared)}]
    hidden_values = [given.get(name) for name in hidden]
    return Iparams(values, faults, list(texts_in(secret_values)), list(texts_in(hidden_values)))


def open_iparams(keyring: Keyring, installation: Installation, declared: Declared) -> Iparams:
    stored = keyring.open(installation.sealed, installation.purpose)
    return fit_iparams(stored, declared, installation.secret, installation.hidden)
