"""Clang's offload bundles: one program's code objects for several targets.

The layouts are those of the Clang Offload Bundler's documentation.
"""

import hashlib
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import zstandard

from rukh.codeobj.elf import cut
from rukh.codeobj.entry import EXPANSION_LIMIT, MAX_EXPANDED_BYTES, Entry, most_expanded_bytes
from rukh.codeobj.target_id import TargetId
from rukh.errors import CodeObjectError

PLAIN_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
MAX_ENTRIES = 1024

_COUNT = struct.Struct(f"<{len(PLAIN_MAGIC)}xQ")
_ENTRY = struct.Struct("<QQQ")
_MAX_LABEL_BYTES = 1024
_GPU_LABEL = re.compile(r"amdgcn-amd-amdhsa-.*?(gfx[\w:+-]+)")
_FORMAT = struct.Struct("<4xHH")
_ZSTD = 1
# By format version: the length (but in the first), the expanded size, and the start of the MD5.
_COMPRESSED_HEADERS = {
    1: struct.Struct("<8xI8s"),
    2: struct.Struct("<8xII8s"),
    3: struct.Struct("<8xQQ8s"),
}
# Small, because the size is checked between pieces and zstd can expand one 32,000-fold.
_PIECE_BYTES = 2048
_NOT_PADDING = re.compile(rb"[^\0]")
_FAILS_ITS_CHECK = "corrupt: a compressed offload bundle fails its size or hash check"


class _Header(NamedTuple):
    """The header of a compressed bundle."""

    own_bytes: int
    zstd: bool  # or else zlib
    length: int | None  # of the whole bundle; version 1 does not give it
    expanded_bytes: int
    digest: bytes  # of the expanded bytes


def _unpack(layout: struct.Struct, data: memoryview, offset: int = 0) -> tuple[Any, ...]:
    return layout.unpack(cut(data, offset, layout.size, "an offload bundle's header"))


def _read_plain(data: memoryview) -> tuple[list[Entry], int]:
    """The GPU entries of the bundle with which `data` begins, and that bundle's length."""
    if data[: len(PLAIN_MAGIC)] != PLAIN_MAGIC:
        raise CodeObjectError("corrupt: expected an offload bundle")
    (count,) = _unpack(_COUNT, data)
    if count > MAX_ENTRIES:
        raise CodeObjectError(f"an offload bundle has {count} entries; the limit is {MAX_ENTRIES}")
    entries, at, end = [], _COUNT.size, 0
    for _ in range(count):
        offset, size, label_size = _unpack(_ENTRY, data, at)
        if label_size > _MAX_LABEL_BYTES:
            raise CodeObjectError("corrupt: an offload bundle's entry has an overlong label")
        at += _ENTRY.size
        label = str(cut(data, at, label_size, "an offload bundle's header"), "ascii", "replace")
        at += label_size
        if size:
            contents = cut(data, offset, size, "an offload bundle's entry")
            end = max(end, offset + size)
            if match := _GPU_LABEL.search(label):
                entries.append(Entry.of(TargetId.parse(match[1]), contents))
    return entries, max(at, end)


def _compressed_header(data: memoryview) -> _Header:
    version, method = _unpack(_FORMAT, data)
    if version not in _COMPRESSED_HEADERS or method > 1:
        raise CodeObjectError(
            f"a compressed offload bundle of version {version}, method {method} is not supported; "
            "versions 1 to 3 with zlib or zstd are"
        )
    layout = _COMPRESSED_HEADERS[version]
    *length, size, digest = _unpack(layout, data)
    if size > MAX_EXPANDED_BYTES:
        raise CodeObjectError(
            f"a compressed offload bundle expands to {size} bytes; "
            f"the limit is {MAX_EXPANDED_BYTES}"
        )
    return _Header(layout.size, method == _ZSTD, length[0] if length else None, size, digest)


def _decompress(data: memoryview, header: _Header, take: Callable[[bytes], object]) -> int:
    """Gives `take` the expanded bytes, piece by piece. Returns the compressed bundle's length."""
    stream = zstandard.ZstdDecompressor().decompressobj() if header.zstd else zlib.decompressobj()
    at, size = header.own_bytes, 0
    while not stream.eof and size <= header.expanded_bytes:
        piece = data[at : at + _PIECE_BYTES]
        if not piece:
            raise CodeObjectError("truncated: a compressed offload bundle ends early")
        at += len(piece)
        try:
            expanded = stream.decompress(piece)
        except (zlib.error, zstandard.ZstdError) as error:
            raise CodeObjectError(f"corrupt compressed offload bundle: {error}") from None
        size += len(expanded)
        take(expanded)
    if size != header.expanded_bytes:
        raise CodeObjectError(_FAILS_ITS_CHECK)
    return at - len(stream.unused_data)


def _expand(data: memoryview, header: _Header) -> memoryview:
    """The plain bundle inside a compressed one."""
    expanded = bytearray()
    _decompress(data, header, expanded.extend)
    if hashlib.md5(expanded, usedforsecurity=False).digest()[:8] != header.digest:
        raise CodeObjectError(_FAILS_ITS_CHECK)
    return memoryview(expanded)


def _compressed_length(data: memoryview, header: _Header) -> int:
    if header.length:
        return header.length
    if not header.zstd:  # zlib expands data 1,000-fold at most, so this is quick
        return _decompress(data, header, lambda _: None)
    try:
        return header.own_bytes + _zstd_frame_length(data[header.own_bytes :])
    except zstandard.ZstdError as error:
        raise CodeObjectError(f"corrupt compressed offload bundle: {error}") from None


def _zstd_frame_length(frame: memoryview) -> int:
    """Walks the frame's blocks, and expands none."""
    has_checksum = zstandard.get_frame_parameters(frame).has_checksum
    at, is_last = zstandard.frame_header_size(frame), False
    while not is_last:
        block = int.from_bytes(cut(frame, at, 3, "a compressed offload bundle"), "little")
        is_last, is_one_byte_repeated = bool(block & 1), block >> 1 & 3 == 1
        at += 3 + (1 if is_one_byte_repeated else block >> 3)
    return at + 4 if has_checksum else at


def _starts(data: memoryview) -> Iterator[tuple[memoryview, _Header | None]]:
    """The data from the start of each bundle in a run, and its header if it is compressed."""
    while start := _NOT_PADDING.search(data):
        data = data[start.start() :]
        if data[: len(COMPRESSED_MAGIC)] == COMPRESSED_MAGIC:
            header = _compressed_header(data)
            yield data, header
            length = _compressed_length(data, header)
        else:
            yield data, None
            _, length = _read_plain(data)
        data = data[length:]


def bundles(runs: Iterable[memoryview], file_bytes: int) -> Iterator[list[Entry]]:
    """The GPU entries of each bundle in a file. A run has bundles with zeros between them.

    The headers are read first, so that a file which would expand too far is refused at once.
    """
    limit = most_expanded_bytes(file_bytes)
    found, total = [], 0
    for data, header in chain.from_iterable(map(_starts, runs)):
        found.append((data, header))
        total += header.expanded_bytes if header else 0
        if total > limit:
            raise CodeObjectError(
                f"its compressed offload bundles expand to over {limit:,} bytes in all; "
                f"{EXPANSION_LIMIT}"
            )
    for data, header in found:
        yield _read_plain(_expand(data, header) if header else data)[0]
