"""Text in app.toml that the host fills in, such as "Bearer {iparams.api_key}"."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from runner.model.text import dumps

IPARAMS = "iparams."
SECRETS = "secrets."
TOKEN = "token"
"""Stands for the access token of an entry's connection."""
_PLACEHOLDER = re.compile(r"\{ *([\w.-]+) *\}")


def placeholders_in(*templates: str | None) -> list[str]:
    return [name for template in templates for name in _PLACEHOLDER.findall(template or "")]


def names_after(prefix: str, placeholders: list[str]) -> list[str]:
    return [each.removeprefix(prefix) for each in placeholders if each.startswith(prefix)]


def _check(template: str) -> str:
    if not template.isprintable():
        raise ValueError("write it on one line")
    for name in placeholders_in(template):
        if name != TOKEN and not name.startswith((IPARAMS, SECRETS)):
            raise ValueError(f"write {{iparams.NAME}} or {{secrets.NAME}} in place of {{{name}}}")
    return template


Template = Annotated[str, Field(max_length=2000), AfterValidator(_check)]


def fillings_of(iparams: Mapping[str, Any], secrets: Mapping[str, str]) -> dict[str, str]:
    """The text for each placeholder, without the space that a paste may have left around it."""
    values = {IPARAMS + name: value for name, value in iparams.items()}
    values |= {SECRETS + name: value for name, value in secrets.items()}
    return {
        name: value.strip() if isinstance(value, str) else dumps(value).decode()
        for name, value in values.items()
    }


def filled(template: str, fillings: Mapping[str, str]) -> str | None:
    """None if a placeholder has no value, as an optional iparam may not."""
    if any(name not in fillings for name in placeholders_in(template)):
        return None
    return _PLACEHOLDER.sub(lambda found: fillings[found[1]], template)


def with_each_as(template: str, text: str) -> str:
    return _PLACEHOLDER.sub(text, template)


def all_filled(templates: Mapping[str, str], fillings: Mapping[str, str]) -> dict[str, str]:
    """Without those that need an optional iparam which has no value."""
    values = {name: filled(template, fillings) for name, template in templates.items()}
    return {name: value for name, value in values.items() if value is not None}
