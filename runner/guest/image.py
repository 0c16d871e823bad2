"""Python's side of `c/image.c`: takes an image of this process, and rewinds to it."""

from __future__ import annotations

import gc
import os

from runner.guest import channel, kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

ROOM = 26 << 20
"""The address space that rewinding takes, which is not counted against an attempt's memory."""
_CLAIM = channel.framed(["rewound"])
_SLACK_OBJECTS = 4096
_SLACK_OBJECT_BYTES = 400
_OBJECTS_FOR_EACH_KEPT = 512
_kept: list[bytes] = []


def _leave_room_for_objects() -> None:
    """Have Python's allocator hold free room, so that a small attempt needs no new mapping.

    It gives a mapping back once that is empty, so a few of these objects stay.
    """
    objects = [bytes(_SLACK_OBJECT_BYTES) for _ in range(_SLACK_OBJECTS)]
    _kept.extend(objects[::-_OBJECTS_FOR_EACH_KEPT])


def mark(descriptors: list[int]) -> bool:
    """Returns False once the image is taken, and then True after each rewind.

    `descriptors` are the image's file, and this process's `channel.PROC_FILES`. Raises OSError if
    the image cannot be taken.
    """
    _leave_room_for_objects()
    gc.freeze()  # a collection would write to every page that it looks at
    return bool(kernel.call_libc("hookrunner_mark", channel.fd, *descriptors))


def rewind(ending: bytes) -> NoReturn:
    """Send an attempt's last frame, and return from `mark` again. If that cannot be done, exit."""
    kernel.call_libc("hookrunner_rewind", _CLAIM + ending, len(_CLAIM) + len(ending), len(_CLAIM))
    channel.write(ending)
    os._exit(0)
