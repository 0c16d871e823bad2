"""Makes a fixture of a stored attempt, and an event of a fixture."""

from typing import Any

from runner.capabilities.recording import body_fields, body_of
from runner.guest import body as bodies
from runner.guest.exceptions import EventError
from runner.model.base import digest, dumps
from runner.model.events import Event
from runner.model.fixtures import Fixture
from runner.model.masking import Masker
from runner.model.runs import Result

STAND_IN_HOST = "stand-in.invalid"


def _stand_in(name: str, value: Any, made: list[str]) -> Any:
    """The same shape, with all text replaced. A URL stays a URL, so that code can still call it."""
    if isinstance(value, dict):
        return {key: _stand_in(f"{name}.{key}", item, made) for key, item in value.items()}
    if isinstance(value, list):
        return [_stand_in(f"{name}.{at}", item, made) for at, item in enumerate(value)]
    if not isinstance(value, str) or not value:
        return value
    text = f"standin{digest(name)[:17]}"  # also valid as base64, which keys often are
    made.append(
        f"https://{STAND_IN_HOST}/{text}" if value.startswith(("http://", "https://")) else text
    )
    return made[-1]


def make_fixture(
    result: Result,
    notes: dict[str, Any],
    recording: dict[str, Any] | None,
    event: Event,
    stored_iparams: dict[str, Any],
    private: set[str],
    masker: Masker,
    hash_seed: int,
) -> Fixture:
    """`private` names the iparams that are never shown; `masker` knows the secrets among them."""
    stand_ins: list[str] = []
    iparams = {
        name: _stand_in(name, value, stand_ins) if name in private else masker.value(value)
        for name, value in stored_iparams.items()
    }
    state = "missing" if notes.get("calls") else "complete"
    error = result.error and masker.value(result.error.model_dump())
    if recording is not None:
        state, error = "cut" if recording["cut"] else "complete", error and recording["error"]
    body = body_fields(event.body)
    if "body" in body:
        body["body"] = masker.text(body["body"])
    return Fixture.model_validate(
        {
            **result.model_dump(include={"run_id", "app", "version", "status", "started_at"}),
            "error": error,
            "seed": notes.get("seed", "0"),
            "hash_seed": hash_seed,
            "meta": masker.value(event.meta(result.run_id, result.attempt)),
            "iparams": iparams,
            "stand_ins": stand_ins,
            "recording": state,
            "calls": recording["calls"] if recording else [],
            "content_type": event.content_type,
            "event": _readable(body_of(body), event.content_type),
            **body,
        }
    )


def _readable(body: bytes, content_type: str) -> Any:
    if len(body) > 1 << 20 or not bodies.is_json(content_type):
        return None
    try:
        return Event("", "", "", "", "", body, content_type).parsed()
    except EventError:
        return None


def event_of(fixture: Fixture) -> Event:
    meta = fixture.meta
    body = body_of(fixture.model_dump(include={"body", "body_base64"}, exclude_none=True))
    if fixture.event is not None and fixture.event != _readable(body, fixture.content_type):
        body = dumps(fixture.event)
    return Event(
        tenant=meta.get("tenant", "local"),
        type=meta.get("type", ""),
        source=meta.get("source", "platform"),
        id=meta.get("event_id", ""),
        correlation_id=meta.get("correlation_id", ""),
        body=body,
        content_type=fixture.content_type,
        headers=meta.get("headers", {}),
    )
