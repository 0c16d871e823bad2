"""A browser's sign-in to the console: a sealed ticket that stands in for a token.

Only the end of one is stored, so that ops can still sign in when the store is full.
"""

import secrets
from typing import TypedDict

from runner.errors import SetupError, Unauthorized
from runner.operations.access import Actor, authenticate, holder_of, token_key
from runner.operations.parts import Operation, Parts
from runner.store.collections import SIGN_OUTS

_LIFETIME_SECONDS = 7 * 86400
_PURPOSE = "console sign-in"
_ENDED = "Your sign-in has ended. Sign in again."


class _Ticket(TypedDict):
    id: str
    token_key: str
    until: float


class SignIns(Operation):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._sign_outs = parts.store.table(SIGN_OUTS)

    async def begin(self, token: str) -> str:
        """Gives the text of a cookie, which the API does not take."""
        await authenticate(self._catalog, self._clock, token)
        ticket = _Ticket(
            id=secrets.token_hex(16),
            token_key=token_key(token),
            until=self._clock.now() + _LIFETIME_SECONDS,
        )
        return self._store.keyring.seal(ticket, _PURPOSE)

    async def actor_of(self, cookie: str) -> Actor:
        ticket = self._opened(cookie)
        if ticket is None or await self._sign_outs.get(ticket["id"]):
            raise Unauthorized(_ENDED)
        return await holder_of(self._catalog, self._clock, ticket["token_key"])

    async def end(self, cookie: str) -> None:
        """Every copy of the cookie stops working, in every process."""
        if ticket := self._opened(cookie):
            await self._sign_outs.put(ticket["id"], 1, ttl=_LIFETIME_SECONDS)

    def _opened(self, cookie: str) -> _Ticket | None:
        if not cookie:
            return None
        try:
            ticket: _Ticket = self._store.keyring.open(cookie, _PURPOSE)
        except (SetupError, ValueError):
            return None
        return ticket if ticket["until"] > self._clock.now() else None
