"""Answers a handler from a recording. Nothing is sent, written, emitted or charged."""

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, cast

from runner.devtools.backtest.fixtures import STAND_IN_HOST, event_of
from runner.model.bundles import Bundle
from runner.model.fixtures import RECORDING_GAPS, Fixture
from runner.model.network import NetworkRule
from runner.model.outcome import Outcome
from runner.model.recordings import RecordedCall
from runner.model.text import dumps
from runner.runtime.attempt import AttemptParts, Code, Execute, Pins, make_attempt
from runner.runtime.capabilities.capability import UNRECORDED, PlayedCall
from runner.runtime.capabilities.registry import capability_of
from runner.runtime.context import Context
from runner.runtime.host import capability_for
from runner.runtime.iparams import fit_iparams
from runner.runtime.memory import in_memory
from runner.runtime.recording import Recorder
from runner.runtime.transport import PooledTransport
from runner.sandbox.job import Interruption, Program


def _identity(call: RecordedCall) -> bytes:
    return dumps([call["call"], capability_of(call).identity(call["arguments"])])


class PlaybackHost:
    """The host of one played attempt. It adds each call to `made`, as it would be recorded."""

    def __init__(self, context: Context, fixture: Fixture, made: list[RecordedCall]) -> None:
        # A secret URL has a stand-in, whose host no manifest declares.
        network = [*context.network, NetworkRule(host=STAND_IN_HOST)]
        self._context = replace(context, network=network)
        self._made = made
        self._gap = RECORDING_GAPS.get(fixture.recording, "")
        self._memory: dict[str, Any] = {}
        self._unused: dict[bytes, deque[RecordedCall]] = defaultdict(deque)
        for call in cast(list[RecordedCall], fixture.calls):
            self._unused[_identity(call)].append(call)

    async def answer(self, call: str, arguments: dict[str, Any], attachment: bytes) -> Any:
        capability = capability_for(self._context, call)
        request = capability.parse(arguments)
        # Check against the played manifest, so that a version which drops a host is seen to fail.
        capability.check_declared(self._context, request)
        made = self._as_recorded(RecordedCall(call=call, arguments=arguments), attachment)
        self._made.append(made)
        recorded = None
        if unused := self._unused[_identity(made)]:
            recorded = capability.choose(made, unused)
            unused.remove(recorded)
        return capability.play(request, PlayedCall(made, recorded, self._memory, self._gap))

    def _as_recorded(self, call: RecordedCall, attachment: bytes) -> RecordedCall:
        recorder = Recorder()
        recorder.add(call, attachment)
        recorded = recorder.finish(self._context.transcript.masker, None)["calls"]
        if not recorded:
            message = f"A call to {call['call']} is too large to have been recorded."
            raise Interruption(UNRECORDED, message)
        return recorded[0]


async def play_back(
    fixture: Fixture,
    bundle: Bundle,
    load_program: Callable[[], Awaitable[Program]],
    execute: Execute,
    background: bool = False,
) -> tuple[Outcome, list[RecordedCall]]:
    """The outcome of running some code against a fixture, and the calls that it made."""
    made: list[RecordedCall] = []
    iparams = fit_iparams(fixture.iparams, bundle.declared)
    parts = AttemptParts(
        code=Code(bundle.manifest, load_program),
        event=event_of(fixture),
        iparams=replace(iparams, secrets=fixture.stand_ins),
        services=in_memory(PooledTransport(), {}),  # unused, since PlaybackHost performs no call
        run_id=fixture.run_id,
        make_host=lambda context: PlaybackHost(context, fixture, made),
        background=background,
        pins=Pins(fixture.meta, fixture.seed, fixture.hash_seed, fixture.started_at.timestamp()),
    )
    return await make_attempt(parts, execute), made
