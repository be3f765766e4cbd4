"""The file of a recording: a header, then one Zstandard frame. Numbers are little-endian.

    offset  bytes    field
    0       8        `RUKHREC` and a newline
    8       4        the version: 1
    12      4        the CRC-32 of the rest of the file
    16      8, 8     the sizes of the frame, and of the description
    32      8, 8, 8  how many pages of code, of reads and of writes there are
    56      8        how many changes
    64               the frame: the description, the three sets of pages, and the changes

The description is JSON in UTF-8, with the keys of `description.py`. It may gain keys within a
version.

A set of pages is their 8-byte addresses in order, then for each a mask of 512 bytes with a bit for
each byte that is held, then for each its 4,096 bytes. Reads are as a wave first saw them, and
writes as it left them.

A change is three 8-byte numbers: how many accesses to global memory came before the one that saw
it, an address, and that byte's new value.

A file is only data, and nothing in it is trusted: every size is checked before it is used.
"""

import json
import os
import stat
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import zstandard
from numpy.typing import NDArray

from rukh.kfd.abi import PAGE_BYTES
from rukh.replay.description import Description, check
from rukh.replay.pages import MASK_BYTES, Pages
from rukh.replay.recording import CHANGE, Recording, RecordingError
from rukh.replay.schema import as_json, from_json
from rukh.targets import TARGETS
from rukh.text import printable

VERSION = 1
SUFFIX = ".rukh"
MAX_CONTENT_BYTES = 4 << 30
MAX_DESCRIPTION_BYTES = 16 << 20
MAX_CODE_PAGES = 1 << 14

_MAGIC = b"RUKHREC\n"
_START = struct.Struct("<8sII")  # the magic, the version, and the CRC-32 of all that follows
_COUNTS = struct.Struct("<6Q")
_PAGE_IN_FILE = 8 + MASK_BYTES + PAGE_BYTES
_PIECE = 1 << 22
_TRUSTED_GROWTH, _TRUSTED_BYTES = 8, 16 << 20  # to which a frame is expanded before it is checked


class _Counts(NamedTuple):
    frame_bytes: int
    description_bytes: int
    code_pages: int
    read_pages: int
    written_pages: int
    changes: int

    @property
    def pages(self) -> tuple[int, int, int]:
        return self.code_pages, self.read_pages, self.written_pages

    @property
    def content_bytes(self) -> int:
        arrays = sum(self.pages) * _PAGE_IN_FILE + self.changes * CHANGE.itemsize
        return self.description_bytes + arrays

    def check(self) -> None:
        for what, size, limit in (
            ("its description", self.description_bytes, MAX_DESCRIPTION_BYTES),
            ("its code", self.code_pages * PAGE_BYTES, MAX_CODE_PAGES * PAGE_BYTES),
            ("its content", max(self.content_bytes, self.frame_bytes), MAX_CONTENT_BYTES),
        ):
            if size > limit:
                raise RecordingError(f"{what} takes {size:,} bytes; the limit is {limit:,}")


def _arrays(recording: Recording) -> Iterator[memoryview]:
    """The bytes of each array, in the file's order."""
    sections = recording.code, recording.reads, recording.writes
    arrays = [array for each in sections for array in (each.addresses, each.masks, each.data)]
    return (array.reshape(-1).view(np.uint8).data for array in (*arrays, recording.changes))


def _checksum(file: BinaryIO) -> int:
    file.seek(_START.size)
    checksum = 0
    while piece := file.read(_PIECE):
        checksum = zlib.crc32(piece, checksum)
    return checksum


def write(recording: Recording, file: BinaryIO) -> None:
    """Into an empty file that can also be read. Until the end, that is no valid recording."""
    text = json.dumps(as_json(recording.description), separators=(",", ":")).encode()
    pages = (len(each.addresses) for each in (recording.code, recording.reads, recording.writes))
    counts = _Counts(0, len(text), *pages, len(recording.changes))  # type: ignore[call-arg]
    counts.check()
    try:
        _description(text)
    except ValueError as error:
        raise RecordingError(f"the format cannot hold it: {error}") from None
    file.write(_START.pack(_MAGIC, VERSION, 0) + _COUNTS.pack(*counts))
    with zstandard.ZstdCompressor().stream_writer(file, closefd=False) as frame:
        for part in memoryview(text), *_arrays(recording):
            frame.write(part)
    frame_bytes = file.tell() - _START.size - _COUNTS.size
    file.seek(_START.size)
    file.write(_COUNTS.pack(*counts._replace(frame_bytes=frame_bytes)))
    start = _START.pack(_MAGIC, VERSION, _checksum(file))
    file.seek(0)
    file.write(start)


def load(path: str | os.PathLike[str]) -> Recording:
    """Reads a recording, or raises `RecordingError`."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise RecordingError(f"a recording is given by its path, not {path!r}")
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise RecordingError("it is not a file")
        with open(path, "rb") as file:
            return _read(file)
    except OSError as error:
        cause = error.strerror
    except MemoryError:
        cause = "there is not enough memory to hold it"
    except RecordingError as error:
        cause = str(error)
    except (ValueError, RecursionError, zstandard.ZstdError) as error:
        cause = f"it is damaged: {error}"
    raise RecordingError(printable(f"cannot read the recording {os.fspath(path)}: {cause}"))


def _read(file: BinaryIO) -> Recording:
    counts = _read_header(file)
    if counts.content_bytes > max(_TRUSTED_GROWTH * counts.frame_bytes, _TRUSTED_BYTES):
        _look_through(file, counts)
    with _frame(file) as frame:
        description = _description(_take(frame, counts.description_bytes))
        code, reads, writes = (Pages.blank(np.zeros(size, np.uint64)) for size in counts.pages)
        recording = Recording(description, code, reads, writes, np.zeros(counts.changes, CHANGE))
        for array in _arrays(recording):
            _fill(frame, array)
    for pages in code, reads, writes:
        _check_pages(description, pages.addresses)
    _check_changes(description, recording.changes)
    return recording


def _look_through(file: BinaryIO, counts: _Counts) -> None:
    """Makes the same checks a piece at a time, so that a small bad file takes little memory."""
    with _frame(file) as frame:
        description = _description(_take(frame, counts.description_bytes))
        spare = memoryview(bytearray(_PIECE))
        for count in counts.pages:
            _check_pages(description, np.frombuffer(_take(frame, 8 * count), np.uint64))
            for left in range(count * (MASK_BYTES + PAGE_BYTES), 0, -_PIECE):
                _fill(frame, spare[:left])
        changes, at_once = np.zeros(0, CHANGE), _PIECE // CHANGE.itemsize
        for left in range(counts.changes, 0, -at_once):
            more = np.frombuffer(_take(frame, min(left, at_once) * CHANGE.itemsize), CHANGE)
            changes = np.concatenate([changes[-1:], more])
            _check_changes(description, changes)


@contextmanager
def _frame(file: BinaryIO) -> Iterator[Any]:
    """The content from its start, all of which must be read."""
    file.seek(_START.size + _COUNTS.size)
    with zstandard.ZstdDecompressor().stream_reader(file, closefd=False) as frame:
        yield frame
        if frame.read(1):
            raise ValueError("it holds more than its header says")


def _read_header(file: BinaryIO) -> _Counts:
    header, size = file.read(_START.size + _COUNTS.size), os.fstat(file.fileno()).st_size
    if not header.startswith(_MAGIC):
        raise RecordingError("it is not one that `rukh run --record` made")
    version = int.from_bytes(header[len(_MAGIC) :][:4], "little")
    if len(header) >= _START.size and version != VERSION:
        raise RecordingError(f"it is of version {version}; this Rukh reads version {VERSION}")
    if len(header) < _START.size + _COUNTS.size:
        raise ValueError("it ends within its header")
    counts = _Counts(*_COUNTS.unpack_from(header, _START.size))
    counts.check()
    if size != len(header) + counts.frame_bytes:
        raise ValueError(f"it has {size:,} bytes, and should have {len(header) + counts[0]:,}")
    if _checksum(file) != _START.unpack_from(header)[2]:
        raise ValueError("its checksum is wrong")
    return counts


def _fill(frame: Any, buffer: memoryview) -> None:
    while buffer:
        if not (count := frame.readinto(buffer[:_PIECE])):
            raise ValueError("it holds less than its header says")
        buffer = buffer[count:]


def _take(frame: Any, size: int) -> bytearray:
    data = bytearray(size)
    _fill(frame, memoryview(data))
    return data


def _description(text: bytes | bytearray) -> Description:
    description: Description = from_json(Description, json.loads(text.decode()))
    if description.gpu.target not in TARGETS:
        raise RecordingError(f"it is for {description.gpu.target}, which this Rukh does not know")
    check(description)
    return description


def _are_mapped(description: Description, addresses: NDArray[np.uint64]) -> bool:
    starts, sizes, _ = np.array(description.mappings, np.uint64).T
    numbers = np.maximum(np.searchsorted(starts, addresses, "right") - 1, 0)
    return bool((addresses - starts[numbers] < sizes[numbers]).all())


def _check_pages(description: Description, addresses: NDArray[np.uint64]) -> None:
    if (addresses % PAGE_BYTES).any() or (addresses[1:] <= addresses[:-1]).any():
        raise ValueError("its pages are not aligned, or are out of order")
    if not _are_mapped(description, addresses):
        raise ValueError("a page is outside its mappings")


def _check_changes(description: Description, changes: NDArray[np.void]) -> None:
    order = changes["access"]
    if not _are_mapped(description, changes["address"]) or (order[1:] < order[:-1]).any():
        raise ValueError("its changes to memory are outside its mappings, or out of order")
