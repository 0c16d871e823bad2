"""Backs up and restores a store: the operator's own NATS, or the one in a data folder."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

from runner.errors import InvalidInput, SetupError
from runner.service import folder
from runner.settings import Settings
from runner.store.backups import archive, copying
from runner.store.backups.archive import Contents
from runner.store.keyring import write_private
from runner.store.nats import binary
from runner.store.nats.embedded import EmbeddedNats

KEYS = "keys"
_NATS_CONFIG = "nats/nats.conf"
"""It has the port and the passwords that a platform's publishers use."""


@contextmanager
def _files_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = error.filename if error.filename and ".part" not in str(error.filename) else file
        raise InvalidInput(f"{place} cannot be used: {error.strerror}.") from None


@asynccontextmanager
async def _own_server(settings: Settings, lock: int) -> AsyncIterator[str]:
    nats = EmbeddedNats(await asyncio.to_thread(binary.find_or_fetch, settings), settings, lock)
    try:
        await nats.start()
        yield nats.url()
    finally:
        await nats.stop()


@asynccontextmanager
async def _store_to_back_up(settings: Settings) -> AsyncIterator[str]:
    """Its URL. A data folder's own server is started if no service is running it."""
    data = settings.data
    if settings.nats_url is not None:
        yield settings.nats_url.get_secret_value()
    elif (data / _NATS_CONFIG).exists() and not folder.is_locked(data):
        with folder.locked(data) as lock:
            async with _own_server(settings, lock) as url:
                yield url
    elif last_used := folder.nats_url_in(data):
        yield last_used
    else:
        raise SetupError(
            f"There is no store in {data}, or its service is still starting. Name the data folder "
            "with --data, or your own NATS with --nats-url."
        )


async def back_up(settings: Settings, file: Path, overwrite: bool) -> Contents:
    names = [KEYS] if settings.secret_keys is None else []
    if settings.nats_url is None:
        names.append(_NATS_CONFIG)
    with _files_errors(file), archive.writing(file, overwrite) as opened:
        async with _store_to_back_up(settings) as url:
            contents = await copying.copy_out(settings, url, opened)
        # Read last, so that a key which was added meanwhile is among them.
        paths = {name: settings.data / name for name in names}
        files = {name: path.read_text("utf-8-sig") for name, path in paths.items() if path.exists()}
        contents = contents.model_copy(update={"files": files})
        archive.write_contents(opened, contents)
    return contents


async def restore(settings: Settings, file: Path, overwrite: bool) -> Contents:
    with _files_errors(file), archive.reading(file) as (opened, contents):
        async with _store_to_restore(settings, contents) as url:
            keys = partial(_restore_keys, settings.data, contents)
            await copying.copy_in(settings, url, opened, contents, overwrite, keys)
    return contents


@asynccontextmanager
async def _store_to_restore(settings: Settings, contents: Contents) -> AsyncIterator[str]:
    if settings.nats_url is not None:
        yield settings.nats_url.get_secret_value()
        return
    with folder.locked(settings.data) as lock:
        _restore_nats_config(settings.data, contents)
        async with _own_server(settings, lock) as url:
            yield url


def _restore_nats_config(data: Path, contents: Contents) -> None:
    path = data / _NATS_CONFIG
    if _NATS_CONFIG in contents.files and not path.exists():
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_private(path, contents.files[_NATS_CONFIG])


def _restore_keys(data: Path, contents: Contents) -> None:
    """The folder's own keys stay, behind the backup's, since other backups may need them."""
    if KEYS not in contents.files:
        return
    path = data / KEYS
    own = path.read_text("utf-8-sig") if path.exists() else ""
    keys = dict.fromkeys(f"{contents.files[KEYS]} {own}".replace(",", " ").split())
    data.mkdir(mode=0o711, parents=True, exist_ok=True)
    write_private(path, "".join(f"{key}\n" for key in keys))
