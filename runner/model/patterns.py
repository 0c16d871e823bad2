"""An iparam's `pattern`. RE2 never backtracks: a match costs at most its size times the text's."""

from functools import lru_cache
from typing import Any

MAX_PATTERN = 500
MAX_PATTERNS = 50
MAX_MATCHED = 4096
"""Characters in a value that has a pattern."""
_MAX_INSTRUCTIONS = 3000
_MAX_MEMORY = 256 << 10


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.max_mem = _MAX_MEMORY
    options.log_errors = False
    options.never_capture = True
    try:
        compiled = re2.compile(pattern.encode("utf-8", "replace"), options)
    except re2.error as error:
        reason = error.args[0].decode("utf-8", "replace")
        raise ValueError(
            f"this is not a pattern that RE2 can use ({reason}). It has no lookarounds and no "
            'backreferences. Write one such as "sk_[a-z0-9]+"'
        ) from None
    if compiled.programsize > _MAX_INSTRUCTIONS:
        raise ValueError("this pattern is too large. Bound the length with `min` and `max` instead")
    return compiled


def check_pattern(pattern: str) -> str:
    _compiled(pattern)
    return pattern


def fits_pattern(text: str, pattern: str) -> bool:
    """All of the text must match, unless the pattern says by ^ or $ which end it means."""
    compiled = _compiled(pattern)
    has_anchor = pattern.startswith("^") or (pattern.endswith("$") and not pattern.endswith("\\$"))
    match = compiled.search if has_anchor else compiled.fullmatch
    return match(text.encode("utf-8", "replace")) is not None
