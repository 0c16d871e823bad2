"""Masking a reply that comes in parts."""

import gzip
import random
import zlib

import pytest

from runner.model.masking import Masker
from runner.runtime.accounts.echoes import ByteMasker, masked_reply
from runner.runtime.network.messages import ReplyHead
from runner.sandbox.job import Refusal

pytestmark = pytest.mark.quick

MASKER = Masker(["sk/lïve+key 1", "sk/lïve+key 1-and-more"])
FORMS = [form.encode() for form in MASKER.forms]


@pytest.mark.parametrize("keeps_length", [False, True])
def test_no_form_gets_through_wherever_the_parts_end(keeps_length):
    chance = random.Random(19)
    for _ in range(300):
        text = b"|".join(chance.choices([*FORMS, b"sk/l", b"plain"], k=6))
        cuts = sorted(chance.sample(range(len(text)), chance.randint(0, 20)))
        parts = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        masker = ByteMasker(MASKER, keeps_length)

        masked = b"".join(map(masker.feed, parts)) + masker.finish()

        assert masked == masker.whole(text)
        assert not any(form in masked for form in FORMS) and b"and-more" not in masked
        assert not keeps_length or len(masked) == len(text)


def test_a_stream_is_not_held_up():
    assert ByteMasker(MASKER).feed(b"data: one\n\n") == b"data: one\n\n"


class Sent:
    def __init__(self, body):
        self._parts = [body[at : at + 999] for at in range(0, len(body), 999)]

    async def read(self):
        return self._parts.pop(0) if self._parts else b""


async def read(body, encoding):
    headers = [("Content-Encoding", encoding), ("Content-Length", str(len(body)))]
    head, parts = await masked_reply(ReplyHead(200, "OK", headers), Sent(body), MASKER)
    return dict(head.headers), b"".join([part async for part in parts])


@pytest.mark.parametrize("size", [10, 3 << 20])
@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("gzip", lambda data: gzip.compress(data[:-5]) + gzip.compress(data[-5:])),
        ("gzip", lambda data: gzip.compress(data) + b"\n"),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ],
)
async def test_a_compressed_reply_is_inflated_and_masked(encoding, compress, size):
    headers, body = await read(compress(b"." * size + "sk/lïve+key 1".encode()), encoding)
    assert body == b"." * size + b"***"
    assert headers == ({"Content-Length": "13"} if size == 10 else {})


@pytest.mark.parametrize(
    ("encoding", "body"),
    [("br", b"abc"), ("gzip", b"\x1fnot"), ("gzip", gzip.compress(b"a", mtime=0)[:-9])],
)
async def test_what_cannot_be_inflated_is_not_passed_on(encoding, body):
    with pytest.raises(Refusal):
        await read(body, encoding)
