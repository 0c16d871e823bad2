"""Answers a handler's calls by carrying them out."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from runner.errors import HookrunnerError, LimitReached
from runner.model.recordings import RecordedCall
from runner.runtime.capabilities import tcp
from runner.runtime.capabilities.capability import CallKind, Capability
from runner.runtime.capabilities.http_replies import TIMED_OUT, kept_body, kept_reply
from runner.runtime.capabilities.registry import CAPABILITIES, HTTP, TCP
from runner.runtime.context import EFFECTS, Context
from runner.runtime.network.exchange import Exchange
from runner.runtime.network.guest_end import Connect
from runner.runtime.network.relay import NETWORK_CALLS, Relay
from runner.runtime.network.tunnel import Tunnel
from runner.runtime.recording import Recorder
from runner.sandbox.job import Interruption, Refusal

Given = TypeVar("Given")

CALLS = "calls to the host"
MAX_CALLS = 20_000


class AttemptHost(ABC):
    """What a live host and playback share: counting the calls, and relaying the sockets."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @cached_property
    def _relay(self) -> Relay:
        # A cycle would keep all of the attempt in memory until the next collection.
        return Relay(weakref.proxy(self))

    async def answer(self, call: str, arguments: dict[str, Any], attachment: bytes) -> Any:
        self._count_call()
        if call in NETWORK_CALLS:
            return await self._relay.answer(call, arguments, attachment)
        if call not in CAPABILITIES:
            raise Interruption("security", "The sandbox made a call that does not exist.")
        return await self.call(CAPABILITIES[call], arguments, attachment)

    def _count_call(self) -> None:
        if self._context.count(CALLS) > MAX_CALLS:
            raise Interruption("policy", f"A run may make at most {MAX_CALLS:,} {CALLS}.")

    def is_raw(self, asked: Connect) -> bool:
        return tcp.is_raw(self._context, asked)

    def warn(self, message: str, **fields: str) -> None:
        self._context.transcript.log("warning", message, fields)

    @abstractmethod
    async def call(
        self, capability: Capability[Any, Any], arguments: dict[str, Any], attachment: bytes
    ) -> Any: ...

    @abstractmethod
    async def call_http(self, exchange: Exchange) -> None: ...

    @abstractmethod
    async def call_tcp(self, tunnel: Tunnel) -> None: ...


class ImportEffects(NamedTuple):
    """What later attempts need of the calls that an import has made for them all."""

    secrets: list[str]
    """To mask."""
    recorded: Recorder | None
    """For playback, which imports again."""


class LiveHost(AttemptHost):
    """The host of one attempt. With a recorder, it records each call and how it ended."""

    def __init__(self, context: Context, recorder: Recorder | None = None) -> None:
        super().__init__(context)
        self._recorder = recorder

    def import_effects(self) -> ImportEffects | None:
        if not self._context.counted(CALLS):
            return None
        recorded = None
        if self._recorder is not None:
            recorded = Recorder()
            recorded.begin_as(self._recorder)
        return ImportEffects(list(self._context.secrets), recorded)

    def inherit(self, effects: ImportEffects) -> None:
        self._context.keep_secret(effects.secrets)
        self._context.has_inherited_calls = True
        if self._recorder is not None and effects.recorded is not None:
            self._recorder.begin_as(effects.recorded)

    async def call(
        self, capability: Capability[Any, Any], arguments: dict[str, Any], attachment: bytes
    ) -> Any:
        record = RecordedCall(call=capability.name, arguments=arguments)
        try:
            await self._perform(record, capability, capability.perform, attachment)
            return record["answer"]
        except Refusal as refusal:
            if refusal.kind == "security":  # logged here, since the handler may catch it
                self.warn(refusal.message, violation="security")
            raise
        finally:
            if self._recorder is not None:
                self._recorder.add(record, attachment)

    async def call_http(self, exchange: Exchange) -> None:
        record = RecordedCall(call=HTTP.name, arguments=exchange.arguments)
        try:
            await self._perform(record, HTTP, HTTP.perform, exchange)
        finally:
            if self._recorder is not None:
                if exchange.reply_head is not None:
                    reply = kept_reply(exchange, record.get("refusal"))
                    record = RecordedCall(
                        call=HTTP.name, arguments=exchange.arguments, answer=reply
                    )
                elif "unanswered" in record and exchange.guest.has_timed_out:
                    # The run ended before the host saw it hang up.
                    record = RecordedCall(
                        call=HTTP.name, arguments=exchange.arguments, refusal=TIMED_OUT
                    )
                self._recorder.add(record, kept_body(exchange))

    async def call_tcp(self, tunnel: Tunnel) -> None:
        asked = tunnel.guest.asked
        record = RecordedCall(call=TCP.name, arguments={"host": asked.host, "port": asked.port})
        try:
            await self._perform(record, TCP, TCP.perform, tunnel)
        finally:
            if self._recorder is not None:
                self._recorder.add(record, b"")

    async def _perform(
        self,
        record: RecordedCall,
        kind: CallKind[Any, Any],
        perform: Callable[[Context, Any, Given], Awaitable[Any]],
        given: Given,
    ) -> None:
        """Check a call and carry it out. How it ended is put into `record`."""
        try:
            record["answer"] = await self._checked(record["arguments"], kind, perform, given)
        except Refusal as refusal:
            record["refusal"] = {"kind": refusal.kind, "message": refusal.message}
            raise
        except Interruption as stop:
            record["interruption"] = {"kind": stop.fault.kind, "message": stop.fault.message}
            raise
        except BaseException:
            record["unanswered"] = True
            raise

    async def _checked(
        self,
        arguments: dict[str, Any],
        kind: CallKind[Any, Any],
        perform: Callable[[Context, Any, Given], Awaitable[Any]],
        given: Given,
    ) -> Any:
        if secrets := kind.secrets_in(arguments):
            self._context.keep_secret(secrets)
        request = kind.parse(arguments)
        if kind.effect != "none":
            self._context.count(EFFECTS)
        try:
            await self._context.guard.before_call(kind.effect)
            kind.check_declared(self._context, request)
            return await perform(self._context, request, given)
        except LimitReached as error:
            raise Refusal("policy", error.message) from None
        except HookrunnerError as error:
            # The handler must not go on as if a check had passed or a write had been made.
            message = f"{kind.name} could not be carried out. {error}"
            raise Interruption("internal", message) from None
