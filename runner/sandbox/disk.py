"""One run's files: it gives the run its scratch folder, and holds what it writes to the limits."""

import asyncio

from runner.errors import SetupError
from runner.guest.channel import MAX_SCRATCH_BYTES
from runner.guest.messages import JobMessage
from runner.model.units import show_size
from runner.sandbox import folders
from runner.sandbox.fork import Fork
from runner.sandbox.job import Job
from runner.sandbox.scratch import ScratchFolder
from runner.sandbox.transcript import Transcript


def _over(size: int, count: int, limit: int) -> str | None:
    if size > limit:
        return f"The run's files are over the limit of {show_size(limit)}."
    if count > folders.MAX_FILES:
        return f"The run's files are over the limit of {folders.MAX_FILES:,} files, or too deep."
    return None


class Disk:
    """A snippet's folders are measured on the spot, and an app's scratch folder in a thread."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._scratch: ScratchFolder | None = None
        self._measuring: asyncio.Future[tuple[int, int]] | None = None

    @property
    def has_scratch(self) -> bool:
        return self._scratch is not None

    def provide(self, message: JobMessage, fork: Fork, transcript: Transcript) -> None:
        """Take a scratch folder, and add it to the job's message."""
        needs = self._job.program.needs
        assert needs is not None
        try:
            if fork.scratch is None:
                raise OSError(0, "the temporary folder cannot be written")
            self._scratch = fork.scratch.take(needs.data)
        except OSError as error:
            problem = f"The run has no scratch folder: {error.strerror}. Tell the operator."
            if needs.data is not None:
                raise SetupError(problem) from None
            transcript.log("warning", problem, {})
            return
        message["scratch"] = self._scratch.path
        message["temporary"] = self._scratch.temporary
        message["may_open"] = needs.opens_files
        if self._scratch.app.data_folder is not None:
            message["data_folder"] = self._scratch.app.data_folder

    def measure_soon(self, fork: Fork) -> None:
        if self._measuring is not None or self._scratch is None or not self._scratch.is_used():
            return
        assert fork.scratch is not None
        loop = asyncio.get_running_loop()
        self._measuring = loop.run_in_executor(None, fork.scratch.usage, self._scratch, fork.pid)

    def excess(self) -> str | None:
        """The error message, if the run's files are known to be over a limit."""
        files = self._job.files
        if files is not None:
            writable = [path for path, mode in files.grants if mode in ("keep", "write")]
            return _over(*folders.usage(writable), files.limit)
        if self._measuring is None or not self._measuring.done():
            return None
        if error := self._measuring.exception():  # raising it would end the watch on the run
            return f"The run's files could not be measured: {error!r}."
        size, count = self._measuring.result()
        self._measuring = None
        return _over(size, count, MAX_SCRATCH_BYTES)

    async def clear(self, fork: Fork) -> str | None:
        """Remove the scratch folder. Gives the error message, if it ended over a limit."""
        assert fork.scratch is not None and self._scratch is not None
        size, count = await fork.scratch.give_back(self._scratch, fork.pid)
        return _over(size, count, MAX_SCRATCH_BYTES)
