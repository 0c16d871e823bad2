"""Answers a handler from a recording. Nothing is sent, written, emitted or charged."""

from collections import defaultdict, deque
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from runner.devtools.backtest.fixtures import STAND_IN_HOST, event_of
from runner.model.bundles import Bundle
from runner.model.fixtures import RECORDING_GAPS, Fixture
from runner.model.iparams import resolve
from runner.model.masking import Masker
from runner.model.network import call_refusal
from runner.model.outcome import Outcome
from runner.model.runs import TERMINATED
from runner.model.text import dumps
from runner.runtime.capabilities import http
from runner.runtime.host import CALLS, MAX_CALLS, checked
from runner.runtime.recording import Recorder, body_of
from runner.runtime.transport import framed_reply
from runner.sandbox.executor import Executor
from runner.sandbox.job import Interruption, Job, Program, Refusal
from runner.sandbox.transcript import Transcript

UNRECORDED = "unrecorded"
_FOR_THE_CLOCK = {"ctypes", "datetime", "random"}  # or every fork would import them to pin it
# What a call must share with a recorded one to get its answer. Bodies may differ: they often
# hold the time. Any call that is not listed must match in all its arguments.
_IDENTITY = {
    "http": ("method", "url"),
    "state.set": ("key", "if_absent"),
    "step.save": ("name",),
    "emit": ("key",),
}
# Calls whose answer is known without a recording.
_KNOWN_ANSWERS = {"state.delete": None, "step.get": None, "step.save": None, "emit": "evt_playback"}


def _identity(entry: dict[str, Any]) -> bytes:
    arguments = entry["arguments"]
    names = _IDENTITY.get(entry["call"]) or sorted(arguments)
    values = [arguments.get(name) for name in names]
    if entry["call"] == "http":  # a masked token may have been quoted on its way into the URL
        values = [unquote(str(value)) for value in values]
    return dumps([entry["call"], values])


class PlaybackHost:
    def __init__(self, fixture: Fixture, bundle: Bundle, iparams: dict[str, Any]) -> None:
        self.made: list[dict[str, Any]] = []
        """The calls, as they would be recorded."""
        self._fixture, self._manifest, self._iparams = fixture, bundle.manifest, iparams
        self.masker = Masker(fixture.stand_ins)
        self._written: dict[str, Any] = {}
        self._recorded: dict[bytes, deque[dict[str, Any]]] = defaultdict(deque)
        for entry in fixture.calls:
            self._recorded[_identity(entry)].append(entry)

    def _check_declared(self, call: str, asked: Any) -> None:
        """By this version's manifest, so that a version that drops a host is seen to fail."""
        if call == "tool" and asked.name not in self._manifest.tools:
            raise Refusal("security", f"The tool {asked.name!r} is not declared under `tools`.")
        if call == "http":
            _, host, port, _ = http.destination(asked.url)
            rules, method = self._manifest.network, asked.method.upper()
            problem = call_refusal(rules, self._iparams, method, host, port)
            if problem and host != STAND_IN_HOST:
                raise Refusal("security", problem)

    async def answer(self, call: str, arguments: dict[str, Any], attachment: bytes) -> Any:
        if call not in CALLS or len(self.made) >= MAX_CALLS:
            raise Interruption("policy", "The run made an unknown call, or too many calls.")
        self._check_declared(call, checked(call, arguments))
        recorder = Recorder()
        recorder.add(call, arguments, attachment, {})
        entry = next(iter(recorder.finish(self.masker, None)["calls"]), None)
        if entry is None:
            raise Interruption(UNRECORDED, f"A call to {call} is too large to have been recorded.")
        self.made.append(entry)
        recorded = self._take(entry)
        if call == "state.get" and arguments["key"] in self._written:
            return self._written[arguments["key"]]
        if call.startswith("state.") and call != "state.get" and "refusal" not in (recorded or ()):
            self._note_write(call, arguments)
        if recorded is not None and "unanswered" not in recorded:
            return _replay(recorded, arguments)
        if call in _KNOWN_ANSWERS:
            return _KNOWN_ANSWERS[call]
        if call == "state.set" and not arguments["if_absent"]:
            return True
        if recorded is not None:
            raise Interruption(
                "timeout", f"The run was stopped while it waited for {describe(entry)}."
            )
        gap = RECORDING_GAPS.get(self._fixture.recording, "")
        raise Interruption(
            UNRECORDED, f"This call was never recorded: {describe(entry)}. {gap}".strip()
        )

    def _take(self, entry: dict[str, Any]) -> dict[str, Any] | None:
        """Calls made together are recorded as they end, so the same body goes before the order."""
        queue = self._recorded[_identity(entry)]
        if entry["call"] == "http":
            body = body_of(entry["arguments"])
            if same := next((x for x in queue if body_of(x["arguments"]) == body), None):
                queue.remove(same)
                return same
        return queue.popleft() if queue else None

    def _note_write(self, call: str, arguments: dict[str, Any]) -> None:
        if call == "state.increment" or arguments.get("if_absent"):
            self._written.pop(arguments["key"], None)  # only the recording knows what it left
        else:
            self._written[arguments["key"]] = (
                {"value": arguments["value"]} if "value" in arguments else None
            )


def describe(entry: dict[str, Any]) -> str:
    arguments = entry["arguments"]
    names = [
        str(arguments[name])
        for name in ("method", "url", "name", "key", "action")
        if name in arguments
    ]
    return " ".join([entry["call"], *names])[:300]


def _replay(entry: dict[str, Any], arguments: dict[str, Any]) -> Any:
    if "refusal" in entry:
        raise Refusal(entry["refusal"]["kind"], entry["refusal"]["message"])
    if "interruption" in entry:
        raise Interruption(entry["interruption"]["kind"], entry["interruption"]["message"])
    answer = entry["answer"]
    if entry["call"] != "http":
        return answer
    head = (answer["status"], answer.get("reason", ""), answer.get("headers", []))
    return framed_reply(arguments["method"].upper(), *head, body_of(answer))


@dataclass
class Playback:
    """A fixture and a version, ready to run. `job` is None if `early` is already the outcome."""

    host: PlaybackHost
    job: Job | None
    early: Outcome | None

    @classmethod
    def of(cls, fixture: Fixture, bundle: Bundle, program: Program) -> "Playback":
        event, manifest = event_of(fixture), bundle.manifest
        iparams, faults = resolve(bundle.declared, fixture.iparams)
        host = PlaybackHost(fixture, bundle, iparams)
        if (subscription := manifest.subscription_for(event)) is None:
            return cls(
                host, None, Outcome.failure(TERMINATED, "This version does not take the event.")
            )
        if problem := event.unreadable():
            return cls(host, None, Outcome.failure("event", problem))
        if faults:
            return cls(host, None, Outcome.failure("iparams", " ".join(faults)))
        program = replace(
            program,
            recipe=replace(
                program.recipe,
                hash_seed=fixture.hash_seed,
                modules=program.recipe.modules | _FOR_THE_CLOCK,
            ),
        )
        job = Job.for_event(
            program, subscription.call, manifest.limits, event, iparams, fixture.meta
        )
        job.seed, job.clock = fixture.seed, fixture.started_at.timestamp()
        return cls(host, job, None)

    async def run(self, executor: Executor, background: bool = False) -> Outcome:
        if self.job is None:
            assert self.early is not None
            return self.early
        self.job.background = background
        return await executor.run(self.job, self.host, Transcript(self.host.masker))
