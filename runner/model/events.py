"""An event: its bytes, where it came from, and the IDs that follow from it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from runner.errors import InvalidInput
from runner.guest import body as bodies
from runner.guest.exceptions import EventError
from runner.guest.forms import parse_form
from runner.model.nesting import check_nesting
from runner.model.places import Place

MAX_BODY = 25 << 20
MAX_LABEL = 512
"""Characters in a type or an ID."""
MAX_PATH = 200

PLATFORM = "platform"
TENANT_SOURCE = "tenant"
SCHEDULE_SOURCE = "system:schedule"
LIFECYCLE_SOURCE = "system:lifecycle"
_CREDENTIAL = re.compile(r"auth|cookie|secret|token|passw|signature|hmac|credential|api-?_?key")
_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_UNPARSED: Any = object()


@dataclass(slots=True)
class Event:
    """Something that happened for a tenant, as it was sent, with its place in the store."""

    tenant: str
    type: str
    source: str
    id: str
    correlation_id: str
    body: bytes = b""
    content_type: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    traceparent: str = ""
    trace_id: str = ""
    seq: int = 0
    """Its place in the store; 0 until it is stored."""
    stored_at: float = 0.0
    size: int = 0
    blob: str = ""
    """Where a large body is kept. `body` is empty until it has been fetched."""
    lineage: dict[str, Any] | None = None
    """For an emitted event: `run` that emitted it, `root` of the chain, and `depth`."""
    replay: dict[str, Any] | None = None
    """For a copy made by replay: the one `app` that it is for, the run it is `of`, its `steps`."""
    tick: dict[str, Any] | None = None
    """For a schedule's event: its `app` and `installation`, and any run it is `skipped_for`."""
    query: dict[str, Any] = field(default_factory=dict)
    invocation: dict[str, Any] | None = None
    """For an invoked event: its one `installation`, and the `deadline` of the caller's wait."""
    duplicate_key: str = ""
    """What the store knows a second copy by, if anything."""
    _parsed: Any = field(default=_UNPARSED, repr=False, compare=False)

    @property
    def place(self) -> Place:
        return Place(self.seq, self.stored_at)

    @property
    def first_seq(self) -> int:
        """For a replay's copy, the place of the event that was first sent."""
        return int(self.replay.get("first", self.seq)) if self.replay else self.seq

    @property
    def is_for_one_run(self) -> bool:
        return self.replay is not None or self.invocation is not None

    @property
    def labels(self) -> bytes:
        """What tells it from another event that was given the same number."""
        return f"{self.id}\n{self.correlation_id}".encode("utf-8", "replace")

    def parsed(self) -> Any:
        """What paths look into, which is kept for the next call. Raises EventError."""
        if self._parsed is _UNPARSED:
            check_nesting(self.body, self.content_type)
            self._parsed = values_in(self.body, self.content_type)
        return self._parsed

    def forget_parsed(self) -> None:
        self._parsed = _UNPARSED

    def too_deep(self) -> str | None:
        """A message if the body is nested too deeply, else None.

        Nothing else is checked of a body before it reaches the sandbox, which parses it.
        """
        try:
            check_nesting(self.body, self.content_type)
        except EventError as error:
            return str(error)
        return None

    def unreadable(self) -> str | None:
        """Why the body cannot be parsed, or None if it can."""
        try:
            self.parsed()
        except EventError as error:
            return str(error)
        return None

    def run_id(self, app: str) -> str:
        """The ID of the app's run for this event.

        It is the same however often the event is delivered, and IDs sort in stored order.
        """
        return run_id_of(self.seq, self.tenant, app, self.labels)

    def meta(self, run_id: str, attempt: int) -> dict[str, Any]:
        """What the handler sees as `payload.meta`."""
        return {
            "event_id": self.id,
            "type": self.type,
            "source": self.source,
            "tenant": self.tenant,
            "correlation_id": self.correlation_id,
            "run_id": run_id,
            "attempt": attempt,
            "headers": self.headers,
            "query": self.query,
        }

    def steps_scope(self, run_id: str) -> str:
        """What the run's finished steps are filed under. A replay names its own scope."""
        return str(self.replay["steps"]) if self.replay else run_id


def values_in(body: bytes, content_type: str) -> Any:
    """As `payload.event`, but for a multipart body, which gives `payload.form`."""
    if bodies.media_type(content_type) == bodies.MULTIPART:
        fields, _ = parse_form(body, content_type, strict=False)
        return fields
    return bodies.parse(body, content_type)


def run_id_of(seq: int, tenant: str, app: str, labels: bytes) -> str:
    name = f"{tenant}\n{app}\n".encode("utf-8", "replace") + labels
    return run_id_prefix(seq) + blake2b(name, digest_size=5).hexdigest()


def run_id_prefix(seq: int) -> str:
    return f"run_{seq:010x}"


def event_seq_of(run_id: str) -> int:
    """The event's place in the store, read back from what `run_id_prefix` wrote."""
    return int(run_id[4:14], 16)


def check_labels(type: str | None, id: str | None, correlation_id: str | None = None) -> None:
    for name, text in (("type", type), ("ID", id), ("correlation ID", correlation_id)):
        if len(text or "") > MAX_LABEL:
            raise InvalidInput(f"The event's {name} is over the limit of {MAX_LABEL} characters.")


def value_at(value: Any, path: str) -> Any:
    """The value at a dotted path, where a number picks from a list; None if there is none."""
    for part in path.split("."):
        if isinstance(value, dict):
            value = value.get(part)
        elif isinstance(value, list) and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        else:
            return None
    return value


def check_path(path: str) -> str:
    """Raises ValueError for what `value_at` would never find, as a path in another syntax."""
    has_other_syntax = re.search(r"^\$\.|^/|[\[\]{}*]|^\s|\s$|\s\.|\.\s", path)
    if has_other_syntax or not all(path.split(".")) or len(path) > MAX_PATH:
        raise ValueError(
            'write a dotted path into the event, such as "invoice.id" or "items.0.sku"'
        )
    return path


def is_credential(name: str) -> bool:
    name = name.lower()
    return _CREDENTIAL.search(name) is not None and "idempotency" not in name


def without_credentials(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers if not is_credential(name)}


def valid_traceparent(text: str | None) -> str:
    return text if text and _TRACEPARENT.fullmatch(text) else ""
