"""The timetables that an installation's version and iparams give it now."""

from typing import Any

from runner.model.catalog import Installation
from runner.model.iparams import resolve
from runner.model.schedules import Timetable
from runner.store.connection import Store


def timetables_of(store: Store, installation: Installation) -> tuple[dict[str, Timetable], float]:
    """By their schedules' names, and with the time since when the app's version has been live."""
    app = store.catalog.app(installation.app)
    version = store.catalog.version_for(installation)
    if app is None or version is None or version.unknown_keys:
        return {}, 0
    schedules = version.manifest.schedule
    iparams: dict[str, Any] = {}
    if any(schedule.timezone_iparam for schedule in schedules):
        stored = store.keyring.open(installation.sealed, installation.purpose)
        iparams, _ = resolve(version.declared, stored)
    installed = installation.created_at.timestamp()
    timetables = {
        each.name: each.timetable(iparams, installation.id, installed) for each in schedules
    }
    return timetables, app.changed_at or version.created_at.timestamp()
