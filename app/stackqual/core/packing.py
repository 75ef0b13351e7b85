"""The compressed form in which outputs and reports are stored as blobs.

A packed blob is a Zstandard file that starts with a skippable frame. That frame tells it apart from
a blob that holds its content as it is, as every blob of release 0.1.0 does.
"""

import threading
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import zstandard

_MARK = b"\x5a\x2a\x4d\x18\x09\x00\x00\x00stackqual"
_CHUNK = 1 << 20
_codecs = threading.local()


def pack(chunks: Iterable[bytes]) -> bytes:
    if not hasattr(_codecs, "compressor"):  # Creating one costs more than packing a small output.
        _codecs.compressor = zstandard.ZstdCompressor(level=1)
    stream = _codecs.compressor.compressobj()
    return b"".join([_MARK, *map(stream.compress, chunks), stream.flush()])


def unpacked_chunks(blob: Path) -> Iterator[bytes]:
    """Yield the content of a blob, whether it is packed or not."""
    with blob.open("rb") as file:
        if (start := file.read(len(_MARK))) != _MARK:
            yield start
            yield from iter(partial(file.read, _CHUNK), b"")
            return
        try:
            yield from zstandard.ZstdDecompressor().read_to_iter(file)
        except zstandard.ZstdError as error:
            raise OSError(f"the stored file {blob} is damaged") from error


def unpack(blob: Path, limit: int) -> bytes | None:
    """The content of a blob, or None if it has more than ``limit`` bytes."""
    chunks = []
    for chunk in unpacked_chunks(blob):
        if (limit := limit - len(chunk)) < 0:
            return None
        chunks.append(chunk)
    return b"".join(chunks)
