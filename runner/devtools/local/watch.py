"""Notices when an app, or a file that goes with it, is saved."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from watchfiles import Change, DefaultFilter, awatch

from runner.devtools.local.files import SAMPLE_ENDINGS, read_app
from runner.errors import InvalidInput
from runner.tasks import cancel

_ENDINGS = (".py", ".toml", *SAMPLE_ENDINGS)
_TIMEOUT_MS = 200


def folders_to_watch(paths: list[Path]) -> dict[Path, bool]:
    """The folders to watch, each with whether its subfolders are watched too.

    A file is watched through its folder, since editors save by replacing the file. The subfolders
    are then left out, since that folder may be a whole home folder.
    """
    trees = [path for path in paths if path.is_dir()]
    lone_files = [path for path in paths if not _is_under(path, trees)]
    parents = [file.parent for file in lone_files]
    return dict.fromkeys(parents, False) | dict.fromkeys(trees, True)


def _is_under(path: Path, roots: list[Path]) -> bool:
    return any(path.is_relative_to(root) for root in roots)


def _is_data_file(file: Path, app: Path) -> bool:
    if not app.is_dir() or not file.is_relative_to(app):
        return False
    try:
        return file.relative_to(app).as_posix() in read_app(app)
    except InvalidInput:
        return True  # so that a run says what is wrong


async def saves(paths: list[Path]) -> AsyncIterator[None]:
    """Yields once the watch has begun, and again after each save. The app is the first path."""
    paths = [each.resolve() for each in paths]
    default_filter = DefaultFilter()
    folders = folders_to_watch(paths)
    if missing := [each for each in folders if not each.exists()]:
        raise InvalidInput(f"{missing[0]} does not exist.")
    saved = asyncio.Event()
    unready = set(folders)

    def wanted(change: Change, changed: str) -> bool:
        file = Path(changed)
        if file in paths:
            return True
        if not _is_under(file, paths) or not default_filter(change, changed):
            return False
        return changed.lower().endswith(_ENDINGS) or _is_data_file(file, paths[0])

    async def watch(folder: Path) -> None:
        async for changes in awatch(
            folder,
            watch_filter=wanted,
            rust_timeout=_TIMEOUT_MS,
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
            for task in tasks:
                if task.done():
                    task.result()  # raises the error of a watch that failed
            saved.clear()
            yield
    finally:
        await cancel(tasks)
