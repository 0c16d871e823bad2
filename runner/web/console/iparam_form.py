"""An installation's form: the fields that its declared iparams give, and the request from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from runner.model.iparams import Iparam
from runner.model.masking import MASK
from runner.model.text import dumps, printable
from runner.web.console.display import plain
from runner.web.console.visit import Form


@dataclass(frozen=True)
class Field:
    name: str
    spec: Iparam
    texts: list[str]
    """One, except for `choices`."""
    stored_secret: bool

    @property
    def key(self) -> str:
        return f"iparam.{self.name}"

    @property
    def text(self) -> str:
        return self.texts[0] if self.texts else ""


def _texts(spec: Iparam, value: Any) -> list[str]:
    if value is None or spec.type == "secret":
        return []
    if spec.type == "json" and value != MASK:
        return [printable(dumps(value, indent=2).decode())]
    values = value if spec.type == "choices" and isinstance(value, list) else [value]
    return [printable(plain(each)) for each in values]


def _sent(form: Form, name: str) -> list[str]:
    return [text for text in form.getlist(f"iparam.{name}") if text]


def fields_of(declared: Mapping[str, Iparam], stored: dict[str, Any], form: Form) -> list[Field]:
    """With what was typed, if the form is being shown again. A secret is never sent back."""
    return [
        Field(
            name,
            spec,
            _sent(form, name) if form and spec.type != "secret" else _texts(spec, stored.get(name)),
            spec.type == "secret" and name in stored,
        )
        for name, spec in declared.items()
    ]


def changes_in(
    declared: Mapping[str, Iparam], stored: dict[str, Any], form: Form
) -> dict[str, dict[str, Any]]:
    """`iparams` and `set` for an Install. A field that was not touched keeps its exact value."""
    kept, typed = dict(stored), {}
    for name, spec in declared.items():
        sent = _sent(form, name)
        if sent and sent != _texts(spec, stored.get(name)):
            chosen = [option for option in spec.options if str(option) in sent]
            typed[name] = dumps(chosen).decode() if spec.type == "choices" else sent[0]
        elif not sent and name in stored and (spec.type != "secret" or f"clear.{name}" in form):
            kept[name] = None
    return {"iparams": kept, "set": typed}
