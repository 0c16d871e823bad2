import asyncio
from contextlib import aclosing

from runner.devtools.local.watch import folders_to_watch, saves


def test_the_folder_of_an_outside_file_is_watched_without_its_subfolders(tmp_path):
    (app := tmp_path / "app").mkdir()
    paths = [app, app / "events" / "paid.json", tmp_path / "event.json"]
    assert folders_to_watch(paths) == {app: True, tmp_path: False}


async def test_saving_an_outside_file_is_noticed(tmp_path):
    (app := tmp_path / "app").mkdir()
    (event := tmp_path / "event.json").write_text("1")
    async with asyncio.timeout(60), aclosing(saves([app, event])) as watch:
        await anext(watch)
        event.write_text("2")
        assert await anext(watch, "the watch ended") is None
