import zlib

import pytest

from runner.model.encodings import compressed, encodings_in, inflated

pytestmark = pytest.mark.quick

ENCODINGS = ["gzip", "x-gzip", "deflate", "br", "zstd"]


@pytest.mark.parametrize("encodings", [*([each] for each in ENCODINGS), ["gzip", "br"]])
def test_a_body_is_inflated_up_to_the_limit_and_little_further(encodings):
    assert inflated(compressed(b"small", encodings), encodings, 1000) == b"small"
    assert 50_000 <= len(inflated(compressed(bytes(8 << 20), encodings), encodings, 50_000)) < 1e6


def test_deflate_may_lack_its_header():
    assert inflated(zlib.compress(b"text", wbits=-15), ["deflate"], 100) == b"text"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_body_that_is_not_what_it_says_is_an_error(encoding):
    with pytest.raises(ValueError, match=encoding):
        inflated(b"\xff" * 50, [encoding], 100)


def test_only_compressions_count():
    headers = [
        ("content-encoding", "aws-chunked, GZIP"),
        ("Content-Encoding", "utf-8"),
        ("A", "br"),
    ]
    assert encodings_in(headers) == ["gzip"]
