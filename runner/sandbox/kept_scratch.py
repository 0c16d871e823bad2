"""The scratch folder of a fork that rewinds. Landlock ties it to one folder for its whole life."""

import asyncio

from runner.sandbox import open_files
from runner.sandbox.job import DataFiles
from runner.sandbox.scratch import ScratchFolder, ScratchRoot


class KeptScratch:
    """Gives each attempt the same folder, and empties it after one that has written there."""

    def __init__(self, root: ScratchRoot) -> None:
        self.is_as_new = False
        """Whether another attempt may have the folder."""
        self._root = root
        self._folder: ScratchFolder | None = None
        self._is_lent = False
        self._has_ended = False

    def take(self, data: DataFiles | None) -> ScratchFolder:
        self._folder = self._folder or self._root.take(data)
        self._is_lent = True
        self.is_as_new = False
        return self._folder

    def usage(self, folder: ScratchFolder, process: int) -> tuple[int, int]:
        return self._root.usage(folder, process)

    async def give_back(self, folder: ScratchFolder, process: int) -> tuple[int, int]:
        """Once its process has been paused or killed. Gives the attempt's usage."""
        if self._has_ended:
            return await self._root.give_back(folder, process)
        if not folder.is_used():
            self._settle(True, process)
            return 0, 0
        emptying = asyncio.ensure_future(asyncio.to_thread(self._empty, folder, process))
        emptying.add_done_callback(lambda done: self._settle(done.result()[1], process))
        usage, _ = await asyncio.shield(emptying)
        return usage

    def _empty(self, folder: ScratchFolder, process: int) -> tuple[tuple[int, int], bool]:
        """Gives the usage, and whether the folder is as new."""
        is_still = open_files.wait_until_stopped(process)
        usage = self._root.usage(folder, process)
        return usage, is_still and self._root.renew(folder, process)

    def _settle(self, is_as_new: bool, process: int) -> None:
        self.is_as_new = is_as_new
        self._is_lent = False
        if self._has_ended:
            self._let_go(process)

    def end(self, process: int) -> None:
        """Its process has been killed. A folder that an attempt still has comes by `give_back`."""
        self._has_ended = True
        if not self._is_lent:
            self._let_go(process)

    def _let_go(self, process: int) -> None:
        if self._folder is not None:
            self._root.let_go(self._folder, process)
            self._folder = None
