"""Records an attempt's calls to the host with their answers, cleared of secrets and credentials."""

import copy
from collections.abc import Iterable
from typing import Any

from runner.model.base import FORMAT
from runner.model.credentials import MAX_LEARNED
from runner.model.masking import Masker
from runner.model.recordings import MAX_RECORDING, RecordedCall, Recording, body_fields
from runner.model.text import dumps, loads
from runner.runtime.capabilities.registry import kind_of


class Recorder:
    """Collects one attempt's calls. `hidden` is text to mask here, though not in the logs."""

    def __init__(self, hidden: Iterable[str] = ()) -> None:
        self._hidden = hidden
        self._calls: list[RecordedCall] = []
        self._size = 0
        self._cut = False

    def begin_as(self, other: "Recorder") -> None:
        """Hold the calls that another has so far, which are those of an import."""
        self._calls = [{**call, "of_import": True} for call in other._calls]
        self._size = other._size
        self._cut = other._cut

    def add(self, call: RecordedCall, attachment: bytes) -> None:
        kind = kind_of(call)
        reply_size = kind.size_of(call["answer"]) if "answer" in call else 0
        if self._size + len(attachment) + reply_size > MAX_RECORDING:
            self._cut = True  # known before a large body is encoded
        if self._cut:
            return
        kept = call.copy()
        kept["arguments"] = call["arguments"] | body_fields(attachment)
        if "answer" in call:
            kept["answer"] = kind.recorded(call["answer"])
        encoded = dumps(kept)
        self._size += len(encoded)
        self._cut = self._size > MAX_RECORDING
        if not self._cut:
            self._calls.append(loads(encoded))

    def finish(self, secrets: Masker, error: dict[str, Any] | None) -> Recording:
        """Text that is seen to be a credential in any call is masked in all of them."""
        found = (text for call in self._calls for text in kind_of(call).credentials(call))
        learned = list(dict.fromkeys(found))
        too_many = len(learned) > MAX_LEARNED
        masker = copy.copy(secrets)
        masker.add([*learned[:MAX_LEARNED], *self._hidden])
        return Recording(
            format=FORMAT,
            calls=[] if too_many else [masked(call, masker) for call in self._calls],
            cut=self._cut or too_many,
            error=masker.value(error),
        )


def masked(call: RecordedCall, masker: Masker) -> RecordedCall:
    kind = kind_of(call)
    parts: Any = {
        name: part if name == "call" else kind.masked(name, part, masker)
        for name, part in call.items()
    }
    result: RecordedCall = parts
    return result
