"""An installation's form: the fields that its declared iparams give, and the changes from them.

Only the fields that were touched are sent on, so every other value stays exactly as it is. Beside
its `iparam.NAME`, a field may send:

    shown.NAME      A digest of the stored value that it showed, to tell whether it was touched.
    exact.NAME      What was typed before a refusal, as JSON, if a page cannot hold that as it is.
    clear.NAME      That its stored secret is to be removed.
    retype.NAME     That a secret was typed before a refusal. No page is sent a secret back.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from runner.errors import InvalidInput
from runner.model.iparams import Iparam, json_of
from runner.model.masking import MASK
from runner.model.names import digest
from runner.model.text import dumps, printable
from runner.web.console.display import plain
from runner.web.console.visit import Form


@dataclass(frozen=True)
class Field:
    """One declared iparam: what is stored for it, and what a form has sent for it."""

    name: str
    spec: Iparam
    stored: Any
    form: Form
    """Empty until the form has been sent."""
    fault: str | None = None

    @property
    def key(self) -> str:
        return f"iparam.{self.name}"

    @property
    def stored_texts(self) -> list[str]:
        """The stored value as the form shows it. Only the type `choices` has more than one."""
        spec = self.spec
        if spec.type == "choices":
            chosen = spec.default if self.stored is None else self.stored
            chosen = chosen if isinstance(chosen, list) else []
            return [printable(str(option)) for option in spec.options if option in chosen]
        if self.stored in (None, "") or spec.type == "secret":
            return []
        if spec.type == "json" and self.stored != MASK:
            return [printable(dumps(self.stored, indent=2).decode())]
        return [printable(plain(self.stored))]

    @property
    def stored_digest(self) -> str:
        return digest(self.stored_texts)

    @property
    def sent(self) -> list[str]:
        texts = [text for text in self.form.getlist(self.key) if text]
        exact = _text_in(self.form.get(f"exact.{self.name}", ""))
        return [exact] if exact and texts == [printable(exact)] else texts

    @property
    def is_touched(self) -> bool:
        if not self.form:
            return False
        return digest(self.sent) != self.form.get(f"shown.{self.name}", self.stored_digest)

    @property
    def is_contested(self) -> bool:
        """Whether someone else has saved another value while this one was being typed."""
        shown = self.form.get(f"shown.{self.name}", self.stored_digest)
        return self.is_touched and shown != self.stored_digest

    @property
    def texts(self) -> list[str]:
        """What the field shows: what was typed, and otherwise what is stored."""
        is_typed = self.is_touched and self.spec.type != "secret"
        return self.sent if is_typed else self.stored_texts

    @property
    def text(self) -> str:
        return self.texts[0] if self.texts else ""

    @property
    def exact(self) -> str:
        is_spelled_out = printable(self.text) != self.text
        return json.dumps(self.text) if is_spelled_out else ""

    @property
    def has_secret(self) -> bool:
        return self.spec.type == "secret" and self.stored is not None

    @property
    def is_cleared(self) -> bool:
        return f"clear.{self.name}" in self.form

    @property
    def must_be_retyped(self) -> bool:
        was_typed = bool(self.sent) or f"retype.{self.name}" in self.form
        return self.spec.type == "secret" and was_typed and not self.is_cleared

    @property
    def is_changed(self) -> bool:
        return self.is_touched or self.is_cleared or self.must_be_retyped

    def new_value(self) -> Any:
        """The value of a field that is changed. None removes it. Raises InvalidInput."""
        spec = self.spec
        sent = self.sent
        if spec.type == "secret":
            return self._new_secret()
        if spec.type in ("choice", "choices"):
            chosen = [option for option in spec.options if printable(str(option)) in sent]
            if len(chosen) != len(sent):
                raise self._refusal("This is not one of the options. Choose again.")
            if spec.type == "choice":
                return chosen[0] if chosen else None
            return None if not chosen and spec.required and spec.default is None else chosen
        if not sent:
            return None
        value = json_of(self.name, sent[0]) if spec.type == "json" else spec.from_text(sent[0])
        if value is None:
            raise self._refusal("null cannot be stored. For no value, leave the field blank.")
        return value

    def _new_secret(self) -> str | None:
        if self.is_cleared and self.sent:
            raise self._refusal("Type a new secret or remove the stored one, not both.")
        if self.is_cleared:
            return None
        if not self.sent:
            raise self._refusal("Type the new secret again. To keep the old one, reload the page.")
        if self.has_secret and self.sent == [MASK]:
            raise self._refusal(f"{MASK} only stands for a secret. Type the secret itself.")
        return self.sent[0]

    def _refusal(self, fault: str) -> InvalidInput:
        return InvalidInput(f"{self.name}: {fault}", fields={self.name: fault})


def _text_in(written: str) -> str:
    try:
        return json.loads(written) if written.startswith('"') else ""
    except ValueError:
        return ""


def sections_of(
    declared: Mapping[str, Iparam], stored: dict[str, Any], form: Form, faults: Mapping[str, str]
) -> dict[str, list[Field]]:
    """The form's fields, by section. Those with no section come first."""
    sections: dict[str, list[Field]] = {"": []}
    for name, spec in declared.items():
        field = Field(name, spec, stored.get(name), form, faults.get(name))
        sections.setdefault(spec.section, []).append(field)
    return {title: fields for title, fields in sections.items() if fields}


def changes_in(
    declared: Mapping[str, Iparam], stored: dict[str, Any], form: Form
) -> dict[str, Any]:
    """The `change` of an Install. Raises InvalidInput for the fields that cannot be read."""
    changes = {}
    refusals = []
    for name, spec in declared.items():
        field = Field(name, spec, stored.get(name), form)
        try:
            if field.is_changed:
                changes[name] = field.new_value()
        except InvalidInput as refusal:
            refusals.append(refusal)
    if refusals:
        fields = {name: text for each in refusals for name, text in each.details["fields"].items()}
        faults = [each.message for each in refusals]
        raise InvalidInput.listing("Nothing was saved:", faults, fields=fields)
    return changes
