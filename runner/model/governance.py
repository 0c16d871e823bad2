"""Approvals, budgets and the audit log."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from runner.model.base import Record, Stored
from runner.model.rules import to_amount
from runner.model.times import Time

ApprovalStatus = Literal["pending", "approved", "denied", "expired"]
Period = Literal["day", "month"]
_DECIMAL_PLACES = 12
_SMALLEST_UNIT = Decimal(f"1e-{_DECIMAL_PLACES}")
_WINDOW_FORMATS = {"day": "%Y-%m-%d", "month": "%Y-%m", None: ""}


def parse_amount(value: Any) -> Decimal:
    amount = to_amount(value)
    if amount is None or amount > 10**15 - _SMALLEST_UNIT:
        raise ValueError("an amount is a decimal number from 0 to below 10^15")
    exponent = amount.as_tuple().exponent
    if isinstance(exponent, int) and exponent < -_DECIMAL_PLACES:
        return amount.quantize(_SMALLEST_UNIT)
    return amount


Amount = Annotated[
    Decimal,
    BeforeValidator(parse_amount),
    PlainSerializer(lambda amount: f"{amount:f}", when_used="json"),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "number", "minimum": 0}]}),
]


class Approval(Stored):
    """A request for permission to perform one action, and its decision."""

    id: str
    action: str
    context: dict[str, Any]
    """The exact arguments that it covers."""
    reason: str
    rule: str | None
    tenant: str | None = None
    app: str | None = None
    run_id: str | None = None
    correlation_id: str | None = None
    version: int | None = None
    """For a deploy: the version that goes live once it is approved."""
    requested_by: str
    status: ApprovalStatus = "pending"
    created_at: Time
    expires_at: Time
    decided_by: str | None = None
    decided_at: Time | None = None
    note: str = ""
    used: bool = False
    """Set once a caller that is not a run has had its answer. Asking again makes a new request."""
    caveat: str | None = Field(None, exclude_if=lambda value: value is None)
    """Why approving it does not bring about what it asks for. It is worked out, not stored."""

    def at(self, time: datetime) -> "Approval":
        """The approval as it stands at `time`, by when it may have expired."""
        if self.status == "pending" and self.expires_at <= time:
            return self.model_copy(update={"status": "expired"})
        return self


class Budget(Record):
    """A spending limit, and how much of it is left."""

    id: str
    limit: Amount
    spent: Amount
    remaining: Amount
    exceeded: bool
    """Nothing remains."""
    tenant: str | None = None
    app: str | None = None
    period: Period | None = None
    warnings: list[str] = Field([], exclude_if=lambda value: not value)
    """Why it may not limit what it seems to."""


class StoredBudget(Stored):
    """A budget as the store keeps it."""

    id: str
    serial: str
    """Tells this budget's keys from those of a deleted one with the same ID."""
    limit: Amount
    spent: Amount = Decimal(0)
    tenant: str | None = None
    app: str | None = None
    period: Period | None = None
    window: str = ""
    """The UTC day or month that `spent` belongs to."""
    last_key: str | None = None

    def at(self, time: datetime) -> "StoredBudget":
        """The budget as it stands at `time`: a new day or month starts with nothing spent."""
        window = time.strftime(_WINDOW_FORMATS[self.period])
        if window <= self.window:  # a slow clock must not turn the window back
            return self
        return self.model_copy(update={"window": window, "spent": Decimal(0)})

    def status(self) -> Budget:
        remaining = max(self.limit - self.spent, Decimal(0))
        shared = self.model_dump(include={"id", "limit", "spent", "tenant", "app", "period"})
        return Budget(**shared, remaining=remaining, exceeded=not remaining)


class AuditEntry(Stored):
    """One entry of the audit log: who did what, and when."""

    time: Time
    actor: str
    token_id: str
    action: str
    tenant: str | None = None
    app: str | None = None
    details: dict[str, Any]
