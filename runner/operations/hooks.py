"""Has a worker run a hook, and make the change that it guards."""

import asyncio

from runner.errors import Unavailable
from runner.model.catalog import HookOrder, Installation, Version
from runner.model.hooks import MAX_HOOK_SECONDS, HookName
from runner.operations.parts import Operation

_LONGEST_SECONDS = 3 * MAX_HOOK_SECONDS
"""To wait for another change of the installation, to load the app, and to run its hook."""
_SILENCE_SECONDS = 10


class HookCalls(Operation):
    def due(
        self, before: Installation | None, after: Installation, version: Version
    ) -> HookName | None:
        """The hook that must pass this change, if the app has it."""
        hooks = version.manifest.hooks
        if before is None:
            return "install" if hooks.install else None
        if hooks.update is None:
            return None
        old, new = (self._store.keyring.open(each.sealed, each.purpose) for each in (before, after))
        return "update" if old != new or before.pinned != after.pinned else None

    def order(
        self,
        hook: HookName,
        before: Installation | None,
        after: Installation,
        version: Version,
        base: str,
    ) -> HookOrder:
        return HookOrder(
            hook=hook,
            before=before,
            after=after,
            version=version.number,
            base_url=self._public_url(base),
            deadline=self._clock.now() + _LONGEST_SECONDS,
        )

    async def run(self, order: HookOrder) -> Installation | None:
        """The changed installation, or None if another change came first. Raises a refusal."""
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(_SILENCE_SECONDS) as silence:

                def on_pulse(_: object) -> None:
                    if not silence.expired():
                        silence.reschedule(loop.time() + _SILENCE_SECONDS)

                seconds = _LONGEST_SECONDS + MAX_HOOK_SECONDS
                answer = await self._store.calls.call("hook", order.model_dump(), seconds, on_pulse)
        except TimeoutError:
            raise Unavailable(
                f"The worker stopped answering during the {order.hook} hook. Send the same request "
                "again: it is safe to repeat."
            ) from None
        finally:
            await self._catalog.sync()
        return None if answer is None else Installation.model_validate(answer)
