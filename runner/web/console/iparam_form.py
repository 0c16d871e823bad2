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
    """One declared iparam, as the form shows it."""

    name: str
    spec: Iparam
    texts: list[str]
    """The values to show. Only the type `choices` has more than one."""
    stored_secret: bool
    typed_secret: bool
    """Whether a secret was typed into a form that was then refused."""
    fault: str | None

    @property
    def key(self) -> str:
        return f"iparam.{self.name}"

    @property
    def text(self) -> str:
        return self.texts[0] if self.texts else ""


def _texts(spec: Iparam, value: Any) -> list[str]:
    """A stored value as the form shows it."""
    if value is None or spec.type == "secret":
        return []
    if spec.type == "json" and value != MASK:
        return [printable(dumps(value, indent=2).decode())]
    values = value if spec.type == "choices" and isinstance(value, list) else [value]
    return [printable(plain(each)) for each in values]


def _sent(form: Form, name: str) -> list[str]:
    return [text for text in form.getlist(f"iparam.{name}") if text]


def _typed_text(spec: Iparam, sent: list[str]) -> str:
    """What a field sent, as the one text that an Install's `set` takes."""
    if spec.type == "choices":
        chosen = [option for option in spec.options if str(option) in sent]
        return dumps(chosen).decode()
    return sent[0]


def sections_of(
    declared: Mapping[str, Iparam], stored: dict[str, Any], form: Form, faults: Mapping[str, str]
) -> dict[str, list[Field]]:
    """The form's fields, with the stored values or, if it is shown again, with what was typed.

    Those with no section come first. A secret is never sent back to the browser.
    """
    sections: dict[str, list[Field]] = {"": []}
    for name, spec in declared.items():
        is_secret = spec.type == "secret"
        texts = _sent(form, name) if form and not is_secret else _texts(spec, stored.get(name))
        field = Field(
            name,
            spec,
            texts,
            stored_secret=is_secret and name in stored,
            typed_secret=is_secret and bool(_sent(form, name)),
            fault=faults.get(name),
        )
        sections.setdefault(spec.section, []).append(field)
    return {title: fields for title, fields in sections.items() if fields}


def changes_in(
    declared: Mapping[str, Iparam], stored: dict[str, Any], form: Form
) -> dict[str, dict[str, Any]]:
    """`iparams` and `set` for an Install. A field that was not touched keeps its exact value."""
    kept = dict(stored)
    typed = {}
    for name, spec in declared.items():
        sent = _sent(form, name)
        if not sent:
            # A secret's field is always shown blank, so only its checkbox removes it.
            cleared = spec.type != "secret" or f"clear.{name}" in form
            if cleared and name in stored:
                kept[name] = None
        elif sent != _texts(spec, stored.get(name)):
            typed[name] = _typed_text(spec, sent)
    return {"iparams": kept, "set": typed}
