"""Clang's offload bundles: one program's code objects for several targets.

The layouts are those of the Clang Offload Bundler's documentation.
"""

import hashlib
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import zstandard

from rukh.codeobj.elf import cut
from rukh.codeobj.target_id import TargetId
from rukh.errors import CodeObjectError

PLAIN_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
MAX_ENTRIES = 1024
MAX_EXPANDED_BYTES = 2 << 30

_COUNT = struct.Struct(f"<{len(PLAIN_MAGIC)}xQ")
_ENTRY = struct.Struct("<QQQ")
_MAX_LABEL_BYTES = 1024
_GPU_LABEL = re.compile(r"amdgcn-amd-amdhsa-.*?(gfx[\w:+-]+)")
_FORMAT = struct.Struct("<4xHH")
# By format version: the expanded size, and the start of the expanded bytes' MD5.
_COMPRESSED_HEADERS = {
    1: struct.Struct("<8xI8s"),
    2: struct.Struct("<12xI8s"),
    3: struct.Struct("<16xQ8s"),
}
# Small, because the size is checked between pieces and zstd can expand one 32,000-fold.
_PIECE_BYTES = 2048
_NOT_PADDING = re.compile(rb"[^\0]")


@dataclass(frozen=True)
class Entry:
    target: TargetId
    data: memoryview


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
                entries.append(Entry(TargetId.parse(match[1]), contents))
    return entries, max(at, end)


def _expand(data: memoryview) -> tuple[memoryview, int]:
    """The bundle inside the compressed one with which `data` begins, and the latter's length."""
    version, method = _unpack(_FORMAT, data)
    if version not in _COMPRESSED_HEADERS or method > 1:
        raise CodeObjectError(
            f"a compressed offload bundle of version {version}, method {method} is not supported; "
            "versions 1 to 3 with zlib or zstd are"
        )
    size, digest = _unpack(_COMPRESSED_HEADERS[version], data)
    if size > MAX_EXPANDED_BYTES:
        raise CodeObjectError(
            f"a compressed offload bundle expands to {size} bytes; "
            f"the limit is {MAX_EXPANDED_BYTES}"
        )
    stream = zstandard.ZstdDecompressor().decompressobj() if method else zlib.decompressobj()
    expanded, at = bytearray(), _COMPRESSED_HEADERS[version].size
    while not stream.eof and len(expanded) <= size:
        piece = data[at : at + _PIECE_BYTES]
        if not piece:
            raise CodeObjectError("truncated: a compressed offload bundle ends early")
        at += len(piece)
        try:
            expanded += stream.decompress(piece)
        except (zlib.error, zstandard.ZstdError) as error:
            raise CodeObjectError(f"corrupt compressed offload bundle: {error}") from None
    if len(expanded) != size or hashlib.md5(expanded, usedforsecurity=False).digest()[:8] != digest:
        raise CodeObjectError("corrupt: a compressed offload bundle fails its size or hash check")
    return memoryview(expanded), at - len(stream.unused_data)


def bundles(data: memoryview) -> Iterator[list[Entry]]:
    """The GPU entries of each bundle in a run of them, which a linker pads apart with zeros."""
    while start := _NOT_PADDING.search(data):
        data = data[start.start() :]
        if data[: len(COMPRESSED_MAGIC)] == COMPRESSED_MAGIC:
            expanded, length = _expand(data)
            entries, _ = _read_plain(expanded)
        else:
            entries, length = _read_plain(data)
        yield entries
        data = data[length:]
