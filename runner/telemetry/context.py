"""The correlation ID of the work in hand."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

current_correlation: ContextVar[str] = ContextVar("correlation_id", default="")


def new_correlation_id() -> str:
    return secrets.token_hex(16)


@contextmanager
def correlation(correlation_id: str | None = None) -> Iterator[str]:
    """Give everything inside the block one correlation ID: this one, or a new one."""
    token = current_correlation.set(correlation_id or new_correlation_id())
    try:
        yield current_correlation.get()
    finally:
        current_correlation.reset(token)
