"""The HTTP API from Python, sync and async, and a publisher for NATS."""

from runner.client.clients import AsyncClient, Client
from runner.client.publisher import Publisher
from runner.client.remote_sandbox import AsyncRemoteSandbox, RemoteSandbox
from runner.errors import (
    ApprovalRequired,
    BudgetExceeded,
    Conflict,
    Forbidden,
    HookrunnerError,
    InvalidInput,
    LimitReached,
    NotFound,
    PolicyDenied,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from runner.model.runs import Logs, Result

__all__ = [
    "ApprovalRequired",
    "AsyncClient",
    "AsyncRemoteSandbox",
    "BudgetExceeded",
    "Client",
    "Conflict",
    "Forbidden",
    "HookrunnerError",
    "InvalidInput",
    "LimitReached",
    "Logs",
    "NotFound",
    "PolicyDenied",
    "Publisher",
    "RemoteSandbox",
    "Result",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
]
