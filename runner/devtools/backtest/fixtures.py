"""Makes a fixture of a stored attempt, and an event of a fixture."""

from collections.abc import Iterator
from typing import Any

from runner.devtools.backtest.stand_ins import secret_stand_ins, stand_in_for
from runner.guest import body as bodies
from runner.guest.exceptions import EventError
from runner.model.catalog import Installation
from runner.model.credentials import MAX_LEARNED, credentials_in
from runner.model.events import Event, is_credential
from runner.model.fixtures import Fixture
from runner.model.masking import SHORTEST, Masker, texts_in
from runner.model.nesting import check_nesting
from runner.model.recordings import Recording, body_fields, body_of
from runner.model.runs import Result
from runner.model.text import dumps
from runner.runtime.accounts.supplies import NO_SUPPLIES, Supplies
from runner.runtime.recording import masked
from runner.store.results import Notes

_SHORTEST_GUESS = 12
"""Text that is only guessed to be secret stays in an event if it is shorter: it may be a word."""
_MAX_READABLE = 1 << 20


def _swaps(
    stored: dict[str, Any], stand_ins: dict[str, Any], hidden: set[str]
) -> Iterator[tuple[str, str]]:
    """Each secret that an event must not show, with its stand-in."""
    for name, stand_in in stand_ins.items():
        is_guess = name in hidden and not is_credential(name)
        shortest = _SHORTEST_GUESS if is_guess else SHORTEST
        for secret, replacement in zip(texts_in(stored[name]), texts_in(stand_in), strict=True):
            if len(secret) >= shortest:
                yield secret, replacement


def _swapped(text: str, swaps: dict[str, str]) -> str:
    """The text with each secret replaced by its stand-in.

    A mask would not do: a handler that compares a secret with its event must still find them equal.
    """
    for secret in sorted(swaps, key=len, reverse=True):
        text = text.replace(secret, swaps[secret])
    return text


def _pairs(query: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, values in query.items():
        for value in values if isinstance(values, list) else [values]:
            yield name, value


def _recording_state(result: Result, notes: Notes, recording: Recording | None) -> str:
    if recording is not None:
        return "cut" if recording["cut"] else "complete"
    lost = "seed" not in notes and result.error is not None and result.error.kind == "internal"
    return "missing" if lost or notes.get("calls") else "complete"


def _error_of(
    result: Result, recording: Recording | None, installation: Installation
) -> dict[str, Any] | None:
    if recording is not None:
        return recording["error"]
    if result.error is None:
        return None
    started = result.started_at
    if installation.hidden and (started is None or installation.updated_at > started):
        # It may quote a lone file's iparams, and what they were then is no longer known.
        return {"kind": result.error.kind, "message": "Left out, since the iparams have changed."}
    return result.error.model_dump()


def make_fixture(
    result: Result,
    notes: Notes,
    recording: Recording | None,
    event: Event,
    installation: Installation,
    stored: dict[str, Any],
    private: set[str],
    hash_seed: int,
    supplies: Supplies = NO_SUPPLIES,
) -> Fixture:
    """The fixture of a stored attempt, with its secrets replaced or masked.

    `stored` is the installation's iparams, and `private` names those that are never shown.
    """
    stand_ins = {name: stand_in_for(name, stored[name]) for name in stored if name in private}
    swaps = dict(_swaps(stored, stand_ins, set(installation.hidden)))
    app_secrets = secret_stand_ins(supplies.secrets)
    swaps |= dict(_swaps(supplies.secrets, app_secrets, set()))
    meta = event.meta(result.run_id, result.attempt)
    headers = {name: _swapped(value, swaps) for name, value in meta["headers"].items()}
    query = bodies.grouped([(name, _swapped(value, swaps)) for name, value in _pairs(event.query)])
    text = _swapped(event.body.decode("utf-8", "surrogateescape"), swaps)
    # The event is stored as it came, so it may hold a secret that has since been changed.
    found = dict.fromkeys(credentials_in(text))
    guessed = [
        each for each in found if len(each) >= _SHORTEST_GUESS and each not in swaps.values()
    ]
    secrets = [*swaps, *supplies.tokens.known(), *guessed[:MAX_LEARNED]]
    masker = Masker(secrets)
    body = masker.text(text).encode("utf-8", "surrogateescape")
    error = _error_of(result, recording, installation)
    if error:
        private_values = [stored[name] for name in stand_ins]
        error = _masked_error(error, [*secrets, *texts_in(private_values)])
    return Fixture.model_validate(
        {
            **result.model_dump(include={"run_id", "app", "version", "status", "started_at"}),
            "error": error,
            "seed": notes.get("seed", "0"),
            "hash_seed": hash_seed,
            "meta": meta | {"headers": masker.value(headers), "query": masker.value(query)},
            "iparams": {name: masker.value(value) for name, value in stored.items()} | stand_ins,
            "secrets": app_secrets,
            "connections": {
                name: supplies.accounts.get(name, {}) for name in notes.get("connected", ())
            },
            "stand_ins": [text for text in texts_in([stand_ins, app_secrets]) if text],
            "recording": _recording_state(result, notes, recording),
            "calls": [masked(call, masker) for call in recording["calls"]] if recording else [],
            "content_type": event.content_type,
            "event": _readable(body, event.content_type),
            **body_fields(body),
        }
    )


def _masked_error(error: dict[str, Any], secrets: list[str]) -> dict[str, Any]:
    masker = Masker(secrets)
    return error | {name: masker.value(error.get(name)) for name in ("message", "traceback")}


def _readable(body: bytes, content_type: str) -> Any:
    """The parsed body, for people to read and edit. None if it is large or is not JSON."""
    if len(body) > _MAX_READABLE or not bodies.is_json(content_type):
        return None
    try:
        check_nesting(body, content_type)
        return bodies.parse(body, content_type)
    except EventError:
        return None


def event_of(fixture: Fixture) -> Event:
    meta = fixture.meta
    body = body_of(fixture.model_dump(include={"body", "body_base64"}, exclude_none=True))
    content_type = fixture.content_type
    if fixture.event is not None and fixture.event != _readable(body, content_type):
        body = dumps(fixture.event)  # someone has edited `event`
        if content_type == bodies.JSON_LINES:
            content_type = "application/json"
    return Event(
        tenant=meta.get("tenant", "local"),
        type=meta.get("type", ""),
        source=meta.get("source", "platform"),
        id=meta.get("event_id", ""),
        correlation_id=meta.get("correlation_id", ""),
        body=body,
        content_type=content_type,
        headers=meta.get("headers", {}),
        query=meta.get("query", {}),
    )
