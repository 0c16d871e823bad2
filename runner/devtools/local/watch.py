"""Notices when an app, or a file that goes with it, is saved."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from watchfiles import Change, DefaultFilter, awatch

from runner.devtools.local.files import SAMPLE_ENDINGS
from runner.errors import InvalidInput
from runner.tasks import cancel

_ENDINGS = (".py", ".toml", *SAMPLE_ENDINGS)


def folders_to_watch(paths: list[Path]) -> dict[Path, bool]:
    """Each with whether its subfolders count. A file may lie in a home folder, so its do not.

    A file is watched by its folder, since editors save by replacing it.
    """
    whole = [each for each in paths if each.is_dir()]
    outside = [each for each in paths if not any(map(each.is_relative_to, whole))]
    return dict.fromkeys((each.parent for each in outside), False) | dict.fromkeys(whole, True)


async def saves(paths: list[Path]) -> AsyncIterator[None]:
    """Yields once the watch has begun, and again after each save."""
    paths, usual = [each.resolve() for each in paths], DefaultFilter()
    folders = folders_to_watch(paths)
    if missing := [each for each in folders if not each.exists()]:
        raise InvalidInput(f"{missing[0]} does not exist.")
    saved, unready = asyncio.Event(), set(folders)

    def wanted(change: Change, changed: str) -> bool:
        inside = any(map(Path(changed).is_relative_to, paths))
        is_source = usual(change, changed) and changed.lower().endswith(_ENDINGS)
        return Path(changed) in paths or (inside and is_source)

    async def watch(folder: Path) -> None:
        async for changes in awatch(
            folder,
            watch_filter=wanted,
            rust_timeout=200,
            yield_on_timeout=True,  # the first timeout shows that the watch has begun
            recursive=folders[folder],
            ignore_permission_denied=True,
        ):
            is_last_to_begin = unready == {folder}
            unready.discard(folder)
            if changes or is_last_to_begin:
                saved.set()

    tasks = [asyncio.create_task(watch(folder)) for folder in folders]
    for task in tasks:
        task.add_done_callback(lambda _: saved.set())
    try:
        while await saved.wait():
            for task in filter(asyncio.Task.done, tasks):
                task.result()
            saved.clear()
            yield
    finally:
        await cancel(tasks)
