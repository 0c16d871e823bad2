"""What any process may ask of the worker that holds a partition."""

from typing import Any, NamedTuple, Protocol

from runner.errors import Unavailable
from runner.model.runs import Result
from runner.store.calls import Calls, Offer
from runner.store.nats.streams import Layout

_ERASE_SECONDS = 120
_TRAVEL_SECONDS = 0.25
ELSEWHERE = "elsewhere"
"""The worker has no first result to wait for. If the run exists, the history has that."""


class Floors(NamedTuple):
    """What retention must keep of a partition."""

    cursor: int
    """Every event after this one."""
    floors: dict[str, int]
    """For each tenant with unfinished runs, every event from this one on."""


class Wanted(NamedTuple):
    """A run whose first result someone waits for."""

    tenant: str
    app: str
    run_id: str
    seconds: float
    or_never: bool
    """If it cannot start at once, it is to be ended."""


class Heard(NamedTuple):
    """What came of such a wait."""

    status: str
    """The run's, or why it cannot start, or ELSEWHERE."""
    result: Result | None = None


class Holder(Protocol):
    """The worker's side. Each method raises Unavailable while the partition is moving."""

    async def terminate(self, run_id: str) -> bool: ...

    def wake(self, run_id: str) -> None: ...

    async def retry_now(self, failed_attempts: dict[str, int]) -> list[str]: ...

    async def first_result(self, wanted: Wanted) -> Heard: ...

    async def erase(self, tenant: str) -> None: ...

    def floors(self) -> Floors: ...

    def finished_among(self, seqs: list[int]) -> list[int]: ...


class Partitions:
    def __init__(self, calls: Calls, layout: Layout) -> None:
        self._calls = calls
        self._layout = layout

    def _holder_of(self, tenant: str) -> str:
        return f"partition.{self._layout.partition_of(tenant)}"

    async def terminate(self, tenant: str, run_id: str) -> bool:
        """False if there is no such unfinished run."""
        request = {"do": "terminate", "run_id": run_id}
        return bool(await self._calls.call(self._holder_of(tenant), request))

    async def wake(self, tenant: str, run_id: str) -> None:
        """Have a suspended run look now at whether its wait is over."""
        await self._calls.call(self._holder_of(tenant), {"do": "wake", "run_id": run_id})

    async def retry_now(self, tenant: str, failed_attempts: dict[str, int]) -> list[str]:
        """Ends each run's wait after the attempt that is given. Gives those that were waiting."""
        request = {"do": "retry_now", "failed_attempts": failed_attempts}
        return list(await self._calls.call(self._holder_of(tenant), request))

    async def first_result(self, wanted: Wanted) -> Heard:
        """Puts the run at the front of its line, and waits for it."""
        request = {"do": "first_result", "wanted": wanted._asdict()}
        timeout = wanted.seconds + _TRAVEL_SECONDS
        answer = await self._calls.call(self._holder_of(wanted.tenant), request, timeout)
        return Heard(answer["status"], answer["result"] and Result.model_validate(answer["result"]))

    async def erase(self, tenant: str) -> None:
        """End a tenant's runs with no result. Its installations must be gone already."""
        request = {"do": "erase", "tenant": tenant}
        await self._calls.call(self._holder_of(tenant), request, _ERASE_SECONDS)

    async def floors(self, partition: int) -> Floors:
        answer = await self._calls.call(f"partition.{partition}", {"do": "floors"})
        return Floors(answer["cursor"], answer["floors"])

    async def finished_among(self, tenant: str, seqs: list[int]) -> list[int]:
        """Those of a tenant's events that have been read, and that no run needs any more."""
        request = {"do": "finished_among", "seqs": seqs}
        return list(await self._calls.call(self._holder_of(tenant), request))

    async def offer(self, partition: int, holder: Holder) -> Offer:
        async def answer(request: dict[str, Any], _: object) -> Any:
            match request["do"]:
                case "terminate":
                    return await holder.terminate(request["run_id"])
                case "wake":
                    return holder.wake(request["run_id"])
                case "retry_now":
                    return await holder.retry_now(request["failed_attempts"])
                case "first_result":
                    return (await holder.first_result(Wanted(**request["wanted"])))._asdict()
                case "erase":
                    return await holder.erase(request["tenant"])
                case "floors":
                    return holder.floors()._asdict()
                case "finished_among":
                    return holder.finished_among(request["seqs"])
            raise Unavailable("This worker is of an older release. Upgrade it.")

        return await self._calls.offer(f"partition.{partition}", answer)
