"""What failures have in common, so that a thousand of one kind are shown as one."""

import re
from http import HTTPStatus

from runner.model.text import printable

_MAX_READ = 1000
_MAX_SHOWN = 200
_ERRORS = [status for status in HTTPStatus if status >= 300]
_CODES = "|".join(str(status.value) for status in _ERRORS)
_WITH_PHRASES = "|".join(rf"{each.value}\W{{1,2}}{re.escape(each.phrase)}" for each in _ERRORS)
_PARTS = re.compile(
    rf"""
    # These have digits, and still tell one cause from another.
    (?P<kept>
        ^(?!\w*(?i:http|status))[\w.]+(?:Error|Exception)\b
      | \b\w{{0,40}}(?i:http(?:/[\d.]{{1,3}}|error)?|status(?:[_ ]?code|error)?)\W{{1,3}}[1-5]\d\d\b
      | \b(?i:answered|returned|replied|responded)(?:[ ]with)?\W{{1,3}}(?:{_CODES})\b(?![ ][a-z])
      | \b(?:{_WITH_PHRASES}|(?:{_CODES})[ ](?:Client|Server)[ ]Error)
    )
    | (?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+          # an email address
    | (?<![\w-])[\w-]*\d(?:[\w-]|[.,:](?=\d))*          # a number, a time, or a word with a digit
    | \b[a-z]{{2,8}}_(?=[a-z]*[A-Z])[A-Za-z]{{8,}}\b        # an ID like cus_NffrFeUfNV
    """,
    re.VERBOSE,
)
_LONG_NUMBERS = re.compile(r"\b[\w-]*\d[\w-]{3,}\b|\b\d{4,}\b")


def cause_of(kind: str, message: str) -> str:
    """Failures that differ only in their numbers, IDs and email addresses have one cause."""
    line = message[:_MAX_READ].partition("\n")[0]
    general = _PARTS.sub(lambda found: found["kept"] or "…", line)
    return printable(f"{kind}: {general[:_MAX_SHOWN]}")


def narrow_cause_of(kind: str, message: str) -> str:
    """The cause with its short numbers left in. A filter by `cause` takes this form too."""
    line = message.partition("\n")[0][:_MAX_SHOWN]
    return printable(f"{kind}: {_LONG_NUMBERS.sub('…', line)}")
