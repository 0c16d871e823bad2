"""An installation's iparams, as one attempt gets them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from runner.model.catalog import Installation, Version
from runner.model.iparams import Iparam, resolve, secret_names, unreadable_names
from runner.model.masking import texts_in
from runner.store.keyring import Keyring

_INSTALLATIONS_KEPT = 32


@dataclass(slots=True)
class Iparams:
    values: dict[str, Any]
    faults: list[str] = field(default_factory=list)
    """Why the values do not fit what the app declares."""
    secrets: list[str] = field(default_factory=list)
    """The text to mask in all that the attempt puts out."""
    hidden: list[str] = field(default_factory=list)
    """The text in a lone file's iparams, which is masked in recordings but may be logged."""
    withheld: dict[str, Any] = field(default_factory=dict)
    """The values that only the host may use. They are not among `values`."""
    once_withheld: list[str] = field(default_factory=list)
    """For an update hook: the text of those that they replace."""


def fit_iparams(
    given: Mapping[str, Any],
    declared: Mapping[str, Iparam] | None,
    also_secret: Iterable[str] = (),
    hidden: Iterable[str] = (),
) -> Iparams:
    """`also_secret` and `hidden` are names."""
    values, faults = resolve(declared, given)
    secret_values = [given.get(name) for name in {*also_secret, *secret_names(declared)}]
    hidden_values = [given.get(name) for name in hidden]
    withheld = {name: values.pop(name) for name in unreadable_names(declared) & values.keys()}
    secrets = list(texts_in(secret_values))
    return Iparams(values, faults, secrets, list(texts_in(hidden_values)), withheld)


class IparamsCache:
    """Decrypts installations' iparams, and keeps those of the last few for their next runs."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._opened: dict[tuple[str, str, str], Iparams] = {}

    def open(self, installation: Installation, version: Version) -> Iparams:
        """Many attempts share what this gives, so none may change it."""
        key = (installation.id, installation.sealed, version.bundle)
        if key not in self._opened:
            if len(self._opened) >= _INSTALLATIONS_KEPT:
                del self._opened[next(iter(self._opened))]
            stored = self._keyring.open(installation.sealed, installation.purpose)
            self._opened[key] = fit_iparams(
                stored, version.declared, installation.secret, installation.hidden
            )
        return self._opened[key]

    def clear(self) -> None:
        self._opened.clear()
