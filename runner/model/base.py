"""What every model is built on."""

from typing import TYPE_CHECKING, Generic, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict

FORMAT = 1
"""The version of everything that is stored. `store/formats.py` says when it must rise."""


T = TypeVar("T")


class _Model(BaseModel):
    # A model is always true. Knowing that, mypy gives `record and record.field` the right type.
    if TYPE_CHECKING:

        def __bool__(self) -> Literal[True]: ...


class Record(_Model):
    """Something stored or replied. Unknown fields are ignored, since later releases add some."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Stored(Record):
    """A record that is kept in the store, marked with the version of its format."""

    format: int = FORMAT


class Input(_Model):
    """Something that a person wrote, where an unknown field is a mistake."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")


class Page(Record, Generic[T]):
    items: list[T]
    next: str | None = None


Lowered = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
