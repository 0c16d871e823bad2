"""An app's hooks: how they are declared, how a worker is asked to run one, and how one refuses."""

import secrets
from typing import Any, Literal

from runner.errors import HookrunnerError, InvalidInput, Unavailable
from runner.model.base import Input
from runner.model.events import LIFECYCLE_SOURCE, Event
from runner.model.names import Call, new_id
from runner.model.outcome import Outcome
from runner.model.text import dumps

HookName = Literal["install", "update", "uninstall"]
MAX_HOOK_SECONDS = 60
"""Someone waits for a hook, so it gets no longer, whatever `limits.timeout` says."""
_LONGEST_REASON = 2000


class Hooks(Input):
    """The [hooks] table."""

    install: Call | None = None
    update: Call | None = None
    uninstall: Call | None = None

    @property
    def calls(self) -> dict[str, str]:
        return {hook: call for hook, call in self if call is not None}


def hook_body(previous_iparams: dict[str, Any] | None, sources: dict[str, str]) -> bytes:
    return dumps({"previous_iparams": previous_iparams, "sources": sources})


def hook_event(tenant: str, hook: str, body: bytes) -> Event:
    return Event(
        tenant=tenant,
        type=hook,
        source=LIFECYCLE_SOURCE,
        id=new_id("hook"),
        correlation_id=secrets.token_hex(16),
        body=body,
        content_type="application/json",
    )


def refusal_of(app: str, hook: str, outcome: Outcome, correlation_id: str) -> HookrunnerError:
    """What whoever asked for the change is told of a hook that failed."""
    assert outcome.error is not None
    kind = outcome.error.kind
    reason = outcome.error.message[:_LONGEST_REASON]
    fields = {}
    if kind == "fail":
        heading = f"{app} refused this {hook}:"
        if outcome.failed_field:
            fields[outcome.failed_field] = reason
            reason = f"{outcome.failed_field}: {reason}"
    elif kind == "internal":
        message = f"The {hook} hook of {app} could not be run, so nothing has changed. {reason}"
        return Unavailable(message, correlation_id=correlation_id)
    elif kind == "iparams":
        heading = f"The iparams do not work with {app}, so nothing has changed:"
    elif kind == "budget":
        heading = f"The {hook} hook of {app} was stopped, so nothing has changed:"
    else:
        heading = f"The app is at fault: the {hook} hook of {app} failed, so nothing has changed."
        reason = f"{kind}: {reason} Tell its developer the correlation ID {correlation_id}."
    return InvalidInput.listing(heading, [reason], fields=fields, correlation_id=correlation_id)
