"""Hookrunner runs webhook handlers, each attempt in a fresh, confined process."""

# Every sandbox imports this package, so its public names load on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from runner.model.outcome import Outcome
    from runner.runtime.standalone.permissions import Policy
    from runner.runtime.standalone.sandbox import Sandbox
    from runner.runtime.toolbox import tool
    from runner.telemetry.context import correlation

__all__ = ["Outcome", "Policy", "Sandbox", "correlation", "tool"]
__version__ = "0.1.0"

_HOMES = {
    "Outcome": "runner.model.outcome",
    "Policy": "runner.runtime.standalone.permissions",
    "Sandbox": "runner.runtime.standalone.sandbox",
    "correlation": "runner.telemetry.context",
    "tool": "runner.runtime.toolbox",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'runner' has no attribute {name!r}")
    return getattr(__import__(_HOMES[name], fromlist=[name]), name)
