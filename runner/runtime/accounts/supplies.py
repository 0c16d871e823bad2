"""What an attempt is supplied with beside its iparams."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from runner.model.waits import CONNECTION, Wait
from runner.sandbox.job import Suspension


class Tokens(Protocol):
    """The tokens of one installation's connections."""

    def known(self) -> list[str]:
        """All that it has now, to be masked."""

    async def access_token(self, connection: str, rejected: str | None = None) -> str:
        """`rejected` is one that got a 401. May raise an Interruption."""


def suspension_for(wait: Wait) -> Suspension:
    return Suspension(wait, f"It waits for {wait.shown()}.")


@dataclass(frozen=True, repr=False)
class GivenTokens:
    """For a local run: tokens that are never refreshed."""

    tokens: Mapping[str, str] = field(default_factory=dict)

    def known(self) -> list[str]:
        return list(self.tokens.values())

    async def access_token(self, connection: str, rejected: str | None = None) -> str:
        if connection not in self.tokens:
            raise suspension_for(Wait(CONNECTION, name=connection))
        return self.tokens[connection]


@dataclass(frozen=True, slots=True, repr=False)
class Supplies:
    secrets: dict[str, str] = field(default_factory=dict)
    accounts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What the handler sees as `payload.connections`."""
    tokens: Tokens = field(default_factory=GivenTokens)


NO_SUPPLIES = Supplies()
