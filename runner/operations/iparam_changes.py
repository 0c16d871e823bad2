"""Works out an installation's iparams after a request, and which of them stay private."""

from typing import Any

from runner.errors import InvalidInput, TooLarge
from runner.model import iparams
from runner.model.catalog import Installation, Version
from runner.model.masking import MASK
from runner.model.requests import Install
from runner.model.text import dumps
from runner.model.units import show_size
from runner.operations.installation_views import InstallationViews
from runner.operations.parts import Operation, Parts


class IparamChanges(Operation):
    def __init__(self, parts: Parts, views: InstallationViews) -> None:
        super().__init__(parts)
        self._views = views

    def fitted(self, old: Installation, request: Install, version: Version) -> Installation:
        """The installation with the request's iparams, checked against the version it will use."""
        version.check_understood()
        declared = version.declared
        stored = self._store.keyring.open(old.sealed, old.purpose) if old.sealed else {}
        # A private iparam is never shown. It is either hidden, as a lone file's are, or a secret.
        was_private = self._views.private_names(old) & stored.keys()
        was_hidden = set(old.hidden)
        was_secret = was_private - was_hidden

        given = (request.iparams or {}) | request.change | iparams.from_texts(declared, request.set)
        given = iparams.tidied(declared, given, stored)
        # A private value is shown as the mask, so the mask sent back means "leave it as it is".
        masked = {name for name in was_private if given.get(name) == MASK}
        given = {name: value for name, value in given.items() if name not in masked}

        if request.iparams is None:
            kept = stored
        else:
            # The request replaces all the iparams, but its sender cannot read the private ones.
            if declared is None:
                kept_names = masked | was_secret
            else:
                kept_names = masked | (was_private & declared.keys())
            kept = {name: stored[name] for name in was_private if name in kept_names}
        values = kept | given
        if declared is not None:
            values = _without_nulls(values)
        removed = {name for name, value in request.change.items() if value is None}
        values = {name: value for name, value in values.items() if name not in removed}

        heading = f"The iparams do not fit {old.app}:"
        iparams.checked(heading, declared, values, _without_nulls(given), stored)
        _check_size(values)
        self._check_stays_unreadable(old, version, kept.keys() - given.keys())

        # A value that has not changed stays private, whatever this version declares about it.
        unchanged = {name for name in values if name in stored and values[name] == stored[name]}
        still_secret = was_secret & unchanged
        still_hidden = was_hidden & unchanged
        if declared is None:
            # A lone file does not say which of its iparams are secrets, so none is shown.
            secret = still_secret
            hidden = set(values) - secret
        else:
            declared_secret = iparams.secret_names(declared) & values.keys()
            secret = still_secret | declared_secret
            hidden = still_hidden - secret

        sealed = self._store.keyring.seal(values, old.purpose)
        return old.model_copy(
            update={
                "sealed": sealed,
                "secret": sorted(secret),
                "hidden": sorted(hidden),
            }
        )

    def _check_stays_unreadable(self, old: Installation, new: Version, kept: set[str]) -> None:
        """A value that was given on the promise that no code would see it must be given again."""
        before = self._catalog.version_for(old)
        hidden = iparams.unreadable_names(before.declared if before else None)
        exposed = (kept & hidden) - iparams.unreadable_names(new.declared)
        fields = {
            name: f"The code of version {new.number} can read {name}. To allow that, give it again."
            for name in sorted(exposed)
            if new.declared is None or name in new.declared
        }
        if fields:
            raise InvalidInput.listing("Nothing has changed:", list(fields.values()), fields=fields)

    def faults(
        self, installation: Installation, declared: dict[str, iparams.Iparam] | None
    ) -> list[str]:
        """Why its stored iparams would not fit these."""
        stored = self._store.keyring.open(installation.sealed, installation.purpose)
        return iparams.resolve(declared, stored)[1]


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _check_size(values: dict[str, Any]) -> None:
    if len(dumps(values)) > iparams.MAX_IPARAMS_BYTES:
        raise TooLarge(f"The iparams are over the limit of {show_size(iparams.MAX_IPARAMS_BYTES)}.")
