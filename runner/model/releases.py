"""Which version an installation runs: its pin, or a canary, or the newest that it has accepted."""

from collections.abc import Callable

from runner.model.canaries import lot_of
from runner.model.catalog import App, Installation, Version
from runner.model.permissions import in_plain_words

_ACCEPTANCES_KEPT = 20


class Releases:
    """`version_of` takes an app's name and a number."""

    def __init__(self, version_of: Callable[[str, object], Version | None]) -> None:
        self._version_of = version_of
        self._beyond: dict[tuple[str, tuple[int, ...], int], list[str]] = {}
        self._newest_within: dict[tuple[str, tuple[int, ...]], int] = {}

    def forget(self, *_: object) -> None:
        """An app or a version has changed."""
        self._beyond.clear()
        self._newest_within.clear()

    def running(self, app: App, installation: Installation) -> int | None:
        if installation.pinned is not None:
            return installation.pinned
        canary = app.canary
        is_drawn = canary is not None and lot_of(app.name, installation.tenant) < canary.cut
        if canary is not None and is_drawn and self.may_try(app, installation, canary.version):
            return canary.version
        return self.followed(app, installation)

    def may_try(self, app: App, installation: Installation, version: int) -> bool:
        """Whether it can be among those that are drawn for a canary."""
        if installation.pinned is not None or installation.unfit_for == version:
            return False
        if app.is_tested_in(installation.tenant):
            return False
        return not any(self.unaccepted(app, installation, each) for each in (app.live, version))

    def followed(self, app: App, installation: Installation) -> int | None:
        """The one that it runs with no pin and no canary."""
        accepted = self._accepted(app, installation)
        if not accepted or app.consent is None:
            return app.live
        key = (app.name, accepted)
        if key not in self._newest_within:
            once_live = app.consent.once_live
            within = (each for each in once_live if not self.unaccepted(app, installation, each))
            self._newest_within[key] = next(within, accepted[-1])
        return self._newest_within[key]

    def unaccepted(self, app: App, installation: Installation, version: int | None) -> list[str]:
        """What that version asks for, and the tenant would first have to accept."""
        accepted = self._accepted(app, installation)
        if not accepted or version is None or version in accepted:
            return []
        key = (app.name, accepted, version)
        if key not in self._beyond:
            *earlier, latest = (self._in_words(app, version, beyond) for beyond in accepted)
            self._beyond[key] = [new for new in latest if all(new in each for each in earlier)]
        return self._beyond[key]

    def _in_words(self, app: App, version: int, beyond: int) -> list[str]:
        new, old = (self._version_of(app.name, each) for each in (version, beyond))
        return in_plain_words(new.manifest, old and old.manifest) if new else []

    def accepting(self, app: App, installation: Installation, version: int) -> list[int]:
        """The installation's `accepted`, once it has this version too."""
        return [*self._accepted(app, installation), version][-_ACCEPTANCES_KEPT:]

    def _accepted(self, app: App, installation: Installation) -> tuple[int, ...]:
        """Empty where no consent is needed."""
        if app.consent is None or app.is_tested_in(installation.tenant):
            return ()
        if installation.accepted and installation.accepted_at >= app.consent.since:
            return tuple(installation.accepted)
        return (app.consent.version,)
