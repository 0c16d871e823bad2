"""Answers a handler from a recording. Nothing is sent, written, emitted or charged."""

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, cast

from runner.devtools.backtest.fixtures import event_of
from runner.devtools.backtest.stand_ins import STAND_IN, STAND_IN_HOST, secret_stand_ins
from runner.model.bundles import Bundle
from runner.model.events import LIFECYCLE_SOURCE
from runner.model.fixtures import RECORDING_GAPS, Fixture
from runner.model.network import NetworkRule
from runner.model.outcome import Outcome
from runner.model.recordings import UNRECORDED, RecordedCall
from runner.model.text import dumps
from runner.runtime.accounts.supplies import Supplies
from runner.runtime.attempt import AttemptParts, Code, Execute, Pins, make_attempt
from runner.runtime.capabilities.capability import CallKind, Capability, PlayedCall
from runner.runtime.capabilities.http_replies import kept_body, play_reply
from runner.runtime.capabilities.registry import HTTP, kind_of
from runner.runtime.context import Context
from runner.runtime.host import AttemptHost
from runner.runtime.iparams import fit_iparams
from runner.runtime.memory import in_memory
from runner.runtime.network.exchange import Exchange
from runner.runtime.network.guest_end import Connect
from runner.runtime.network.messages import host_and_port
from runner.runtime.network.transport import PooledTransport
from runner.runtime.network.tunnel import Tunnel
from runner.runtime.recording import Recorder
from runner.runtime.staging import as_a_hooks
from runner.sandbox.job import Interruption, Program, Refusal


def _identity(call: RecordedCall) -> bytes:
    return dumps([call["call"], kind_of(call).identity(call["arguments"])])


class PlaybackHost(AttemptHost):
    """The host of one played attempt. It adds each call to `made`, as it would be recorded."""

    def __init__(self, context: Context, fixture: Fixture, made: list[RecordedCall]) -> None:
        # A secret URL has a stand-in, whose host no manifest declares.
        network = [*context.network, NetworkRule(host=STAND_IN_HOST)]
        super().__init__(replace(context, network=network))
        self._made = made
        self._gap = RECORDING_GAPS.get(fixture.recording, "")
        self._memory: dict[str, Any] = {}
        self._unused: dict[bytes, deque[RecordedCall]] = defaultdict(deque)
        for call in cast(list[RecordedCall], fixture.calls):
            self._unused[_identity(call)].append(call)

    def is_raw(self, asked: Connect) -> bool:
        """A secret that names a database has a stand-in, which is no host of a `tcp` entry."""
        has_raw_entry = any(rule.tcp for rule in self._context.network)
        try:
            return super().is_raw(asked)
        except Refusal:
            if has_raw_entry and STAND_IN in asked.host:
                return True
            raise

    async def call(
        self, capability: Capability[Any, Any], arguments: dict[str, Any], attachment: bytes
    ) -> Any:
        request = capability.parse(arguments)
        return capability.play(request, self._match(capability, arguments, attachment))

    async def call_http(self, exchange: Exchange) -> None:
        played = self._match(HTTP, exchange.arguments, kept_body(exchange))
        await play_reply(played.answer(), exchange)

    async def call_tcp(self, tunnel: Tunnel) -> None:
        place = host_and_port(tunnel.guest.asked.host, tunnel.guest.asked.port)
        message = f"Playback cannot replay the raw connection to {place}: those are not recorded."
        raise Interruption(UNRECORDED, message)

    def _match(
        self, kind: CallKind[Any, Any], arguments: dict[str, Any], attachment: bytes
    ) -> PlayedCall:
        # Check against the played manifest, so that a version which drops a host is seen to fail.
        kind.check_declared(self._context, kind.parse(arguments))
        made = self._as_recorded(RecordedCall(call=kind.name, arguments=arguments), attachment)
        self._made.append(made)
        recorded = None
        if unused := self._unused[_identity(made)]:
            recorded = kind.choose(made, unused)
            unused.remove(recorded)
        return PlayedCall(made, recorded, self._memory, self._gap)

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
    # The played code may list a secret that the recorded version did not.
    secrets = secret_stand_ins({name: name for name in bundle.manifest.secrets})
    secrets |= {name: text for name, text in fixture.secrets.items() if name in secrets}
    meta: dict[str, Any] = {"query": {}, **fixture.meta}  # the first release kept no query
    parts = AttemptParts(
        code=Code(bundle.manifest, load_program),
        event=event_of(fixture),
        iparams=replace(iparams, secrets=fixture.stand_ins),
        services=in_memory(PooledTransport(), {}),  # unused, since PlaybackHost performs no call
        run_id=fixture.run_id,
        supplies=Supplies(secrets, fixture.connections),
        make_host=lambda context: PlaybackHost(context, fixture, made),
        background=background,
        pins=Pins(meta, fixture.seed, fixture.hash_seed, fixture.started_at.timestamp()),
    )
    outcome = await make_attempt(parts, execute)
    return as_a_hooks(outcome) if parts.event.source == LIFECYCLE_SOURCE else outcome, made
