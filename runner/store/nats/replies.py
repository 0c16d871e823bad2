"""Reads what JetStream sends: its messages as our type, and its errors as ours."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from nats.aio.msg import Msg

from runner.errors import NotFound, Outdated, StoreFull, Unavailable
from runner.model.places import Place
from runner.model.text import loads

NO_MESSAGE = 10037
_NOT_FOUND = {NO_MESSAGE, 10043, 10059, 10014}
_WRONG_SEQUENCE = {10071, 10164}  # the second: a rival write is in flight
_END_OF_BATCH = "204"
_EMPTY_BATCH = "404"


class Refused(Unavailable):
    """JetStream answered with an error, where it more often does not answer at all."""


class NoListener(Unavailable):
    """Nothing listens on the subject, so the request has reached nobody."""


@dataclass(slots=True)
class Message:
    """A stored message."""

    subject: str
    seq: int
    time: float
    headers: dict[str, str]
    data: bytes

    @property
    def place(self) -> Place:
        return Place(self.seq, self.time)


def parse_time(text: str) -> float:
    whole, _, fraction = text.rstrip("Z").partition(".")
    seconds = int(datetime.fromisoformat(whole + "Z").timestamp())
    return (seconds * 1_000_000 + int(fraction[:6].ljust(6, "0"))) / 1e6


def from_direct(reply: Msg) -> Message | None:
    headers = reply.headers or {}
    if "Nats-Sequence" not in headers:
        return None
    time = parse_time(headers["Nats-Time-Stamp"])
    return Message(
        headers["Nats-Subject"], int(headers["Nats-Sequence"]), time, headers, reply.data
    )


def from_delivery(message: Msg) -> tuple[Message, int]:
    """A consumer's message, and its number among that consumer's deliveries."""
    tokens = message.reply.split(".")
    # The longer form of an acknowledgement's subject also names a domain and an account.
    seq, delivery, nanoseconds = tokens[5:8] if len(tokens) == 9 else tokens[7:10]
    time = int(nanoseconds) // 1000 / 1e6
    stored = Message(message.subject, int(seq), time, message.headers or {}, message.data)
    return stored, int(delivery)


def check_whole(messages: list[Message], end: dict[str, str]) -> None:
    """Each reply of a batch names the one before it, so one that was dropped on the way shows."""
    status = end.get("Status")
    if status == _EMPTY_BATCH and not messages:
        return
    if status not in (_END_OF_BATCH, _EMPTY_BATCH):
        raise Unavailable(f"JetStream refused a read: {end.get('Description', status)}.")
    replies = [message.headers for message in messages]
    if status == _END_OF_BATCH:
        replies.append(end)
    named = [int(reply["Nats-Last-Sequence"]) for reply in replies]
    received = [0, *(message.seq for message in messages)]
    if named != received[: len(named)]:
        raise Unavailable("Part of a read from NATS went missing. Try again shortly.")


def checked(reply: Msg) -> dict[str, Any]:
    """JetStream's answer, or its error as one of ours."""
    answer: dict[str, Any] = loads(reply.data)
    error = answer.get("error")
    if error is None:
        return answer
    code = error.get("err_code")
    description = error.get("description", "")
    if code in _WRONG_SEQUENCE:
        raise Outdated("Something else changed this at the same moment. Try again.")
    if code in _NOT_FOUND:
        raise NotFound(description, err_code=code)
    if "maximum" in description and "exceeded" in description:
        raise StoreFull(
            f"The store is full ({description}). It takes more once waiting runs have "
            "finished, or if the operator raises `store_size`."
        )
    raise Refused(f"JetStream refused: {description}.", err_code=code)
