"""What the platform is told of: each once, when it begins."""

from typing import Any, TypedDict

from runner.model.base import Stored
from runner.model.times import Time

FAILING = "failing"
RECOVERED = "recovered"
NEEDS_CONNECTION = "needs_connection"
NEEDS_CONSENT = "needs_consent"
NEAR_QUOTA = "near_quota"
CANARY_ROLLED_BACK = "canary_rolled_back"
NONE = "_"
"""In a key or a subject, for no tenant or no app. No real one can have this name."""


class Notice(Stored):
    id: str
    kind: str
    time: Time
    tenant: str | None
    app: str | None
    message: str
    details: dict[str, Any] = {}


class Told(TypedDict):
    """What has been said of one installation, one tenant or one app, and still holds."""

    format: int
    marks: dict[str, str]
    """By kind: what tells this time of it from the next."""
