"""`backup` and `restore`. They go to NATS itself, with the settings that `serve` has."""

import asyncio
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from runner.cli.options import Json
from runner.cli.output import say, show_json
from runner.model.times import stamp
from runner.service import backups
from runner.settings import load_settings
from runner.store.backups.archive import Contents

Data = Annotated[Path | None, Parameter(help="The data folder.")]
NatsUrl = Annotated[str | None, Parameter(help="Your own NATS servers, apart by commas.")]
_KEEP_THE_KEYS = (
    "The file has no encryption keys. The store needs the `secret_keys` that it was written with."
)


def _count(contents: Contents) -> str:
    return "1 event" if contents.events == 1 else f"{contents.events:,} events"


def _summary(file: Path, contents: Contents) -> dict[str, object]:
    return {
        "file": str(file),
        "began_at": stamp(contents.began_at.timestamp()),
        "events": contents.events,
        "has_keys": backups.KEYS in contents.files,
    }


def backup(
    file: Path,
    /,
    *,
    data: Data = None,
    nats_url: NatsUrl = None,
    force: Annotated[bool, Parameter(help="Replace the file if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Copy the whole store into one private file. The service may be running."""
    settings = load_settings(data=data, nats_url=nats_url)
    contents = asyncio.run(backups.back_up(settings, file, force))
    if as_json:
        show_json(_summary(file, contents))
        return
    say(f"Saved the store, with {_count(contents)}, to {file}.")
    has_keys = backups.KEYS in contents.files
    say("The file holds the encryption keys, so keep it private." if has_keys else _KEEP_THE_KEYS)


def restore(
    file: Path,
    /,
    *,
    data: Data = None,
    nats_url: NatsUrl = None,
    force: Annotated[bool, Parameter(help="Replace a store that is there already.")] = False,
    as_json: Json = False,
) -> None:
    """Check a backup, and put it into a new data folder or cluster. No service may be running."""
    settings = load_settings(data=data, nats_url=nats_url)
    contents = asyncio.run(backups.restore(settings, file, force))
    summary = _summary(file, contents)
    if as_json:
        show_json(summary)
        return
    say(f"Restored {_count(contents)}, from the backup of {summary['began_at']}.")
    if backups.KEYS not in contents.files:
        say(_KEEP_THE_KEYS)
    elif settings.nats_url is not None or settings.secret_keys is not None:
        say(
            f"Its keys are in {settings.data / backups.KEYS}. Put them in `secret_keys` everywhere."
        )
    say("Unfinished runs go on once you start `hookrunner serve`.")
