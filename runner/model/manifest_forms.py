"""A manifest as it is stored and as it is replied, where other releases must read it too.

The first release refuses any key that it does not know, both in the store and in a reply.
"""

import copy
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import SerializerFunctionWrapHandler, ValidationError, WrapSerializer

from runner.model.manifest import Manifest

THE_WHOLE = "the whole"
"""Stands among the unknown keys if no part of a manifest can be read."""

_RELEASED_KEYS: dict[str, Any] = {
    "name": True,
    "description": True,
    "dependencies": True,
    "tools": True,
    "on": {"__all__": {"events", "call", "sources", "match", "order_by"}},
    "iparams": {"__all__": {"type", "label", "description", "required", "default", "options"}},
    "network": {"__all__": {"host", "iparam", "methods"}},
    "limits": {"timeout", "cpu", "memory", "concurrency"},
    "retry": {"attempts", "first_delay", "max_delay"},
    "record": True,
}
"""The keys of the first release. Never add to these."""


def released_form(manifest: Manifest) -> dict[str, Any]:
    return manifest.model_dump(include=_RELEASED_KEYS)


# A return annotation would replace the manifest's schema in the API's description.
def _reply(manifest: Manifest, _: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
    return released_form(manifest)


ReleasedManifest = Annotated[Manifest, WrapSerializer(_reply)]
"""For a field of a reply. It is written with the first release's keys alone."""


def stored_form(manifest: Manifest) -> dict[str, Any]:
    """The released keys, and each later key that is not at its default.

    So an older process can still run every app that uses nothing new.
    """
    changed = manifest.model_dump(exclude_defaults=True)
    stored: dict[str, Any] = _merged(changed, released_form(manifest))
    return stored


def _merged(changed: Any, released: Any) -> Any:
    if isinstance(changed, dict) and isinstance(released, dict):
        both = {key: _merged(changed.get(key), value) for key, value in released.items()}
        return both | {key: value for key, value in changed.items() if key not in released}
    if isinstance(changed, list) and isinstance(released, list):
        return [_merged(*pair) for pair in zip(changed, released, strict=True)]
    return released


def read_stored(fields: dict[str, Any]) -> tuple[Manifest, list[str]]:
    """The part of a stored manifest that this release can read, and the paths of the rest."""
    unknown: list[str] = []
    while True:
        try:
            return Manifest.model_validate(fields), unknown
        except ValidationError as error:
            place = error.errors()[0]["loc"]
        fields = copy.deepcopy(fields)
        path = _remove(fields, place)
        if not path:
            return Manifest.model_construct(name=fields.get("name", "")), [*unknown, THE_WHOLE]
        unknown.append(path)


def _remove(fields: dict[str, Any], place: Sequence[str | int]) -> str:
    """Remove the innermost key on the way to `place`. Gives its path, or "" if there is none."""
    innermost: tuple[dict[Any, Any], int] | None = None
    value: Any = fields
    for depth, step in enumerate(place):
        if isinstance(value, dict) and step in value:
            innermost = (value, depth)
        elif not (isinstance(value, list) and isinstance(step, int)):
            break
        value = value[step]
    if innermost is None:
        return ""
    table, depth = innermost
    del table[place[depth]]
    return ".".join(map(str, place[: depth + 1]))
