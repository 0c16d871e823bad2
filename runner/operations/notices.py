"""Lists notices, and posts each to `notice_url`, in order."""

import asyncio
import logging
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any

from runner.errors import Conflict, HookrunnerError, InvalidInput, SetupError
from runner.ingress.senders.standard import check_standard_secret, standard_signature
from runner.model.base import FORMAT, Page
from runner.model.iparams import is_url
from runner.model.names import check_name, check_tenant
from runner.model.notices import Notice
from runner.model.places import Place
from runner.model.text import dumps
from runner.model.usage import Counted
from runner.operations.access import Actor
from runner.operations.paging import number_in, page_of_feed
from runner.operations.parts import Operation
from runner.store.collections import CURSORS, NOTICES
from runner.store.locks import Lock

if TYPE_CHECKING:
    import httpx

log = logging.getLogger(__name__)

_CURSOR = "notices"
_LOOK_SECONDS = 2
_POST_SECONDS = 15
_LONGEST_DELAY = 60
_TRIES_IF_REFUSED = 5
_REFUSALS = (400, 409, 410, 413, 415, 422)
"""These are about one notice. Any other status would meet the next one too."""
_OLDEST_POSTED = 3 * 86400


class Notices(Operation):
    async def page(
        self,
        actor: Actor,
        tenant: str | None = None,
        app: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[Notice]:
        """Newest first."""
        actor.require("read", tenant=tenant, app=app)
        tenant = check_tenant(tenant) if tenant else actor.scope.tenant
        apps = [check_name(app, "app")] if app else actor.scope.apps
        found = []
        for each in ["*"] if apps is None else apps:
            pattern = f"{tenant or '*'}.{each}.*"
            found += await self._store.feed(NOTICES).newest(pattern, limit, number_in(cursor))
        found.sort(key=lambda item: item[0], reverse=True)
        return page_of_feed(Notice, found[:limit], limit)


class NoticeWebhook(Operation):
    """One process at a time posts. A crash may repeat a notice, under the same `webhook-id`."""

    async def start(self) -> None:
        """Notices from before the setting was first given are not posted."""
        url = self._settings.notice_url
        secret = self._settings.notice_secret
        if url is None or secret is None or not is_url(url.get_secret_value().strip()):
            raise SetupError("`notice_url` must be an http or https URL, with a `notice_secret`.")
        self._url = url.get_secret_value().strip()
        self._secret = secret.get_secret_value().strip()
        try:
            check_standard_secret(self._secret)
        except InvalidInput as error:
            raise SetupError(f"notice_secret: {error} Try `openssl rand -base64 32`.") from None
        self._feed = self._store.feed(NOTICES)
        self._cursors = self._store.table(CURSORS)
        end = Counted(format=FORMAT, seq=await self._feed.last_seq(), time=0)
        await self._cursors.update(_CURSOR, lambda old: old or end)

    async def keep_posting(self) -> None:
        import httpx  # only a service with a `notice_url` pays for it

        async with httpx.AsyncClient(timeout=_POST_SECONDS) as http:
            while True:
                await asyncio.sleep(self._clock.until_pulse(_LOOK_SECONDS))
                try:
                    if await self._next():
                        await self._post_all(http)
                except HookrunnerError as error:
                    log.debug("Notices are not posted yet: %s", error)

    async def _next(self) -> tuple[Place, Any] | None:
        cursor = await self._cursors.get(_CURSOR)
        place = Place(cursor["seq"], cursor["time"] or None) if cursor else Place()
        return await self._feed.next_after(place)

    async def _post_all(self, http: "httpx.AsyncClient") -> None:
        with suppress(Conflict):  # another process is at it
            async with self._store.locks.held("the notices", _LOOK_SECONDS) as lock:
                while found := await self._next():
                    place, fields = found
                    await self._post_until_taken(http, lock, Notice.model_validate(fields))
                    cursor = Counted(format=FORMAT, seq=place.seq, time=place.time or 0)
                    await self._cursors.put(_CURSOR, cursor)

    async def _post_until_taken(
        self, http: "httpx.AsyncClient", lock: Lock, notice: Notice
    ) -> None:
        for tries in count(1):
            await lock.renew()
            status = await self._post(http, notice)
            if 200 <= status < 300:
                return
            answer = status or "nothing"
            is_refused = status in _REFUSALS and tries >= _TRIES_IF_REFUSED
            if is_refused or self._clock.now() - notice.time.timestamp() > _OLDEST_POSTED:
                log.error("The notice %s is given up: `notice_url` answers %s.", notice.id, answer)
                return
            log.warning(
                "The notice %s will be posted again: `notice_url` answers %s.", notice.id, answer
            )
            await asyncio.sleep(min(2 ** (tries - 1), _LONGEST_DELAY))

    async def _post(self, http: "httpx.AsyncClient", notice: Notice) -> int:
        """The status, or 0 if none came."""
        import httpx

        body = dumps(notice)
        timestamp = str(int(self._clock.now()))
        headers = {
            "content-type": "application/json",
            "webhook-id": notice.id,
            "webhook-timestamp": timestamp,
            "webhook-signature": standard_signature(
                self._secret, notice.id, timestamp.encode(), body
            ).decode(),
        }
        try:
            async with http.stream("POST", self._url, content=body, headers=headers) as reply:
                return reply.status_code
        except (httpx.HTTPError, httpx.InvalidURL):
            return 0
