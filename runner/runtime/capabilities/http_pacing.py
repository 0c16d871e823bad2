"""Has an HTTP call wait for its entry's `rate`, in the sandbox or outside it."""

from runner.model.network import http_rules_for
from runner.model.rates import Permit
from runner.model.units import show_duration
from runner.model.waits import TIME, Wait
from runner.runtime.context import EFFECTS, Context
from runner.runtime.network.guest_end import Caller
from runner.runtime.network.messages import Destination, ReplyHead
from runner.runtime.pacing import WORTH_LEAVING_FOR, Pace, retry_after
from runner.sandbox.job import Interruption, Suspension

MAX_HELD_UP = 900
"""The seconds that one attempt may wait for its rates, in all."""


class PacedCall:
    """A call that has had its turn. It tells its pace when it was made, and how it was answered."""

    def __init__(self, context: Context, pace: Pace, permit: Permit) -> None:
        self._clock = context.services.clock
        self._pace = pace
        self._permit = permit
        self._sent = 0.0

    def note_sent(self) -> None:
        self._sent = self._clock.now()
        self._permit.begin(self._sent)

    def note_reply(self, head: ReplyHead) -> None:
        self.end()
        if head.status == 429:
            asked = (value for name, value in head.headers if name.lower() == "retry-after")
            self._pace.slow_down(self._sent, retry_after(next(asked, None), self._clock.now()))

    def end(self) -> None:
        self._permit.end(self._clock.now())


async def wait_for_turn(
    context: Context, method: str, to: Destination, guest: Caller
) -> PacedCall | None:
    """None if the call is not paced."""
    paces = context.services.paces
    if paces is None or not any(entry.rate for entry in context.network):
        return None
    for entry in http_rules_for(context.network, context.iparams, to.host, to.port):
        if entry.rate and entry.allows(method):
            context.held_up.note_call(entry)
            pace = paces.of(context.installation, entry)
            permit = pace.try_turn() or await _wait(context, pace, to, guest)
            return PacedCall(context, pace, permit)
    return None


async def _wait(context: Context, pace: Pace, to: Destination, guest: Caller) -> Permit:
    now = context.services.clock.now()
    free_at = pace.free_at(now, pace.queued)
    host = context.transcript.masker.text(to.host)
    is_first_effect = context.counted(EFFECTS) == 1
    if is_first_effect and free_at - now > WORTH_LEAVING_FOR:  # starting again repeats nothing
        wait = Wait(TIME, until=free_at, name=f"the rate of {host}")
        raise Suspension(wait, f"It waits for the rate of {host}.")
    if context.held_up.seconds() + free_at - now > MAX_HELD_UP:
        raise Interruption(
            "retry",
            f"The rate of {host} would hold this attempt up for over {show_duration(MAX_HELD_UP)}. "
            "Put its calls in steps, so that the next attempt goes on from here.",
        )
    with context.held_up.waiting():
        async with guest.held_back():
            return await pace.turn()
