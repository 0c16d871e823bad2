"""HTTP's content encodings, for where the host must read a body: to mask it, or to show it."""

import gzip
import io
import zlib
from collections.abc import Iterable, Sequence

_GZIP = ("gzip", "x-gzip")


def encodings_in(headers: Iterable[Sequence[str]]) -> list[str]:
    """The compressions that were applied to a body, in order."""
    values = [value for name, value in headers if name.lower() == "content-encoding"]
    names = [name.strip().lower() for value in values for name in value.split(",")]
    # Clients ignore any other name, such as "identity", or a charset put here by mistake.
    return [name for name in names if name in (*_GZIP, "deflate", "br", "zstd")]


def _inflate(encoding: str, data: bytes, limit: int) -> bytes:
    import brotli
    import zstandard

    try:
        if encoding == "br":
            return bytes(brotli.Decompressor().process(data, output_buffer_limit=limit))
        if encoding == "zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
            return reader.read(limit)
        if encoding in _GZIP:
            return gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit)
        has_header = data[0] & 0xF == zlib.DEFLATED  # servers send deflate with one and without
        window = zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS
        return zlib.decompressobj(window).decompress(data, limit)
    except (brotli.error, zstandard.ZstdError, zlib.error, OSError, EOFError) as error:
        raise ValueError(f"the body is not valid {encoding}") from error


def inflated(data: bytes, encodings: Sequence[str], limit: int) -> bytes:
    """Stops at about `limit` bytes, and then gives at least that many. Raises ValueError."""
    for encoding in reversed(encodings):
        if not 0 < len(data) < limit:
            break
        data = _inflate(encoding, data, limit)
    return data


def compressed(data: bytes, encodings: Sequence[str]) -> bytes:
    import brotli
    import zstandard

    for encoding in encodings:
        if encoding == "br":
            data = brotli.compress(data, quality=1)
        elif encoding == "zstd":
            data = zstandard.compress(data)
        elif encoding in _GZIP:
            data = gzip.compress(data, mtime=0)
        else:
            data = zlib.compress(data)
    return data
