"""What every capability says of itself: its types, its work, its recording and its playback."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from runner.model.credentials import credentials_in
from runner.model.documents import explain
from runner.model.masking import Masker
from runner.model.recordings import UNRECORDED, RecordedCall
from runner.runtime.context import Context, Effect
from runner.sandbox.job import Interruption, Refusal

Request = TypeVar("Request", bound=BaseModel)
Reply = TypeVar("Reply")

_NO_ANSWER: Any = object()


def describe(call: RecordedCall) -> str:
    arguments = call["arguments"]
    telling = ("method", "url", "name", "key", "action")
    words = [str(arguments[name]) for name in telling if name in arguments]
    return " ".join([call["call"], *words])[:300]


@dataclass(frozen=True, slots=True)
class PlayedCall:
    """One call during playback."""

    made: RecordedCall
    recorded: RecordedCall | None
    """The call that it matches in the recording."""
    memory: dict[str, Any]
    """For capabilities to remember what the playback has written. It lasts for the attempt."""
    gap: str
    """Why the recording may lack a call."""

    @property
    def was_refused(self) -> bool:
        return self.recorded is not None and "refusal" in self.recorded

    def answer(self, otherwise: Any = _NO_ANSWER) -> Any:
        """End the call as it ended then. `otherwise` is an answer that needs no recording."""
        recorded = self.recorded
        if recorded is not None and "unanswered" not in recorded:
            if refusal := recorded.get("refusal"):
                raise Refusal(refusal["kind"], refusal["message"])
            if interruption := recorded.get("interruption"):
                raise Interruption(interruption["kind"], interruption["message"])
            return recorded["answer"]
        if otherwise is not _NO_ANSWER:
            return otherwise
        call = describe(self.made)
        if recorded is not None:
            raise Interruption("timeout", f"The run was stopped while it waited for {call}.")
        raise Interruption(UNRECORDED, f"This call was never recorded: {call}. {self.gap}".strip())


class CallKind(Generic[Request, Reply]):
    """How one kind of call is checked, recorded and matched. It is listed in `registry.py`."""

    name: str
    request_type: type[Request]
    effect: Effect = "none"
    identified_by: tuple[str, ...] | None = None
    """The arguments that a played call must share with a recorded one. By default, all."""

    def secrets_in(self, arguments: dict[str, Any]) -> list[str]:
        """Text that the handler says is secret. It is masked even if the call is refused."""
        return []

    def parse(self, arguments: dict[str, Any]) -> Request:
        try:
            return self.request_type.model_validate(arguments)
        except ValidationError as error:
            faults = " ".join(explain(each) for each in error.errors())
            raise Refusal("value", f"{self.name}: {faults}") from None

    def check_declared(self, context: Context, request: Request) -> None:
        """Raise a Refusal unless the manifest allows the call. Playback asks this too."""

    # What a recording keeps.

    def size_of(self, reply: Reply) -> int:
        """The bytes of a reply that may be too large to record."""
        return 0

    def recorded(self, reply: Reply) -> Any:
        """The reply as JSON values."""
        return reply

    def credentials(self, call: RecordedCall) -> Iterator[str]:
        """The text in a call that looks like a credential."""
        yield from credentials_in(call)
        arguments = call["arguments"]
        # A key or a name says what its value is, as in state.set("access_token", ...).
        name = str(arguments.get("key") or arguments.get("name"))
        for part in (arguments, call.get("answer")):
            if isinstance(part, dict):
                yield from credentials_in(part.get("value"), name)

    def masked(self, name: str, part: Any, masker: Masker) -> Any:
        """One part of a recorded call. Its own keys are ours, so only their values are masked."""
        if isinstance(part, dict):
            return {key: masker.value(value) for key, value in part.items()}
        return masker.value(part)

    # What playback answers.

    def identity(self, arguments: dict[str, Any]) -> list[Any]:
        return [arguments.get(name) for name in self.identified_by or sorted(arguments)]

    def choose(self, made: RecordedCall, recorded: deque[RecordedCall]) -> RecordedCall:
        """Which of the unused recorded calls with its identity answers this one."""
        return recorded[0]


class Capability(CallKind[Request, Reply], ABC):
    """A call that a handler makes by name, in `guest/calls.py`, and not through a socket."""

    @abstractmethod
    async def perform(self, context: Context, request: Request, attachment: bytes) -> Reply: ...

    def play(self, request: Request, played: PlayedCall) -> Reply:
        reply: Reply = played.answer()
        return reply
