"""Kpack archives, in which TheRock's builds of ROCm keep their libraries' GPU code.

An archive has a header, code objects, and a table of contents in MessagePack. The table is keyed
by `LIBRARY#N`, for a library's Nth unit, and then by target. A library has a `.rocm_kpack_ref`
section, which gives its name in the table and the archives' paths. The format is that of AMD's
rocm-kpack, at version 1.
"""

import glob
import os
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import msgpack
import zstandard

from rukh.codeobj.elf import Buffer, cut
from rukh.codeobj.entry import EXPANSION_LIMIT, MAX_EXPANDED_BYTES, Entry, most_expanded_bytes
from rukh.codeobj.target_id import TargetId
from rukh.errors import CodeObjectError
from rukh.text import printable

MAGIC = b"KPAK"
REFERENCE_SECTION = ".rocm_kpack_ref"
MAX_TABLE_BYTES = 8 << 20
MAX_CODE_OBJECTS = 1 << 18
MAX_TARGETS = 256  # of one archive
MAX_TARGET_CHARACTERS = 100
MAX_REFERENCE_BYTES = 64 << 10
MAX_PATH_CHARACTERS = 1024  # `glob` recurses once for each folder
MAX_ARCHIVES = 256  # of one library

_HEADER = struct.Struct("<4xIQ")  # the version, and where the table is
_VERSION = 1
_ANY_TARGET = "@GFXARCH@"

T = TypeVar("T")
Units = dict[str, list[Entry]]  # by `LIBRARY#N`


def _unpack(data: memoryview, what: str, limit: int) -> object:
    if len(data) > limit:
        raise CodeObjectError(f"{what} has {len(data):,} bytes; the limit is {limit:,}")
    try:
        return msgpack.unpackb(data, strict_map_key=False)
    except msgpack.ExtraData as found:  # padding, which AMD's loader ignores too
        return found.unpacked
    except (ValueError, TypeError, msgpack.UnpackException):
        raise CodeObjectError(f"truncated or corrupt: {what} is not MessagePack") from None


def _field(record: object, key: str, kind: type[T], default: T | None = None) -> T:
    value = record.get(key, default) if isinstance(record, dict) else None
    if not isinstance(value, kind) or (isinstance(value, int) and value < 0):
        raise CodeObjectError(f"corrupt: kpack's field {key!r} is missing or malformed")
    return value


def _named(record: object, key: str) -> dict[str, Any]:
    """A field that is a map whose keys are names."""
    found = _field(record, key, dict)
    if not all(isinstance(name, str) for name in found):
        raise CodeObjectError(f"corrupt: kpack's field {key!r} has a key that is not a name")
    return found


def _table_of_contents(data: memoryview) -> object:
    version, start = _HEADER.unpack(cut(data, 0, _HEADER.size, "a kpack archive's header"))
    if data[: len(MAGIC)] != MAGIC:
        # A library may name any file, so nothing of this one is quoted.
        raise CodeObjectError("not a kpack archive")
    if version != _VERSION:
        raise CodeObjectError(
            f"a kpack archive of version {version} is not supported; version {_VERSION} is"
        )
    cut(data, 0, start, "a kpack archive's code")
    return _unpack(data[start:], "a kpack archive's table of contents", MAX_TABLE_BYTES)


def _check_count(count: int) -> None:
    if count > MAX_CODE_OBJECTS:
        raise CodeObjectError(
            f"a kpack archive has {count:,} code objects; the limit is {MAX_CODE_OBJECTS:,}"
        )


def _targets(names: set[str]) -> dict[str, TargetId]:
    """An archive's targets, by their names in its table."""
    if len(names) > MAX_TARGETS:
        raise CodeObjectError(
            f"a kpack archive has {len(names):,} targets; the limit is {MAX_TARGETS}"
        )
    if (longest := max(map(len, names), default=0)) > MAX_TARGET_CHARACTERS:
        raise CodeObjectError(
            f"a kpack archive has a target's name of {longest:,} characters; "
            f"the limit is {MAX_TARGET_CHARACTERS}"
        )
    return {name: TargetId.parse(printable(name)) for name in names}


def _part(data: memoryview, record: object, prefix: str = "") -> memoryview:
    offset, size = _field(record, f"{prefix}offset", int), _field(record, f"{prefix}size", int)
    return cut(data, offset, size, "a kpack archive's code")


def _frames(data: memoryview) -> Iterator[memoryview]:
    """Splits a count of zstd frames, each of which follows its length."""

    def word(at: int) -> int:
        return int.from_bytes(cut(data, at, 4, "a kpack archive's list of frames"), "little")

    count, at = word(0), 4
    _check_count(count)
    for _ in range(count):
        length = word(at)
        yield cut(data, at + 4, length, "a compressed code object")
        at += 4 + length


@contextmanager
def _using_zstd() -> Iterator[None]:
    try:
        yield
    except zstandard.ZstdError as error:
        raise CodeObjectError(f"corrupt compressed code object: {error}") from None


def _expand(frame: memoryview, size: int) -> bytes:
    with _using_zstd():
        expanded = zstandard.ZstdDecompressor().decompress(frame, max_output_size=size)
    if len(expanded) != size:
        raise CodeObjectError("corrupt: a compressed code object fails its size check")
    return expanded


def _compressed_entry(target: TargetId, frame: memoryview, record: object) -> Entry:
    with _using_zstd():
        size = zstandard.frame_content_size(frame)
    if size < 0:  # the frame does not say
        size = _field(record, "original_size", int)
    if size != _field(record, "original_size", int, size):
        raise CodeObjectError("corrupt: a compressed code object fails its size check")
    if size > MAX_EXPANDED_BYTES:
        raise CodeObjectError(
            f"a compressed code object expands to {size:,} bytes; "
            f"the limit is {MAX_EXPANDED_BYTES:,}"
        )
    return Entry(target, size, partial(_expand, frame, size), in_archive=True)


def read_archive(archive: Buffer) -> Units:
    """The units of every library in an archive. Expands nothing."""
    data = memoryview(archive)
    table = _table_of_contents(data)
    scheme = _field(table, "compression_scheme", str, "none")
    if scheme == "none":
        blobs = _field(table, "blobs", list)
        _check_count(len(blobs))
        stored = [_part(data, blob) for blob in blobs]
    elif scheme == "zstd-per-kernel":
        stored = list(_frames(_part(data, table, "zstd_")))
    else:
        raise CodeObjectError(
            f"a kpack archive compressed by {scheme[:40]!r} is not supported; "
            "'none' and 'zstd-per-kernel' are"
        )

    def entry(target: TargetId, record: object) -> Entry:
        ordinal = _field(record, "ordinal", int)
        if ordinal >= len(stored):
            raise CodeObjectError(f"corrupt: a kpack archive has no code object {ordinal}")
        if scheme == "none":
            return replace(Entry.of(target, stored[ordinal]), in_archive=True)
        return _compressed_entry(target, stored[ordinal], record)

    contents = _named(table, "toc")
    records = {key: _named(contents, key) for key in contents}
    _check_count(sum(map(len, records.values())))  # since many may have one ordinal
    targets = _targets({name for unit in records.values() for name in unit})
    units = {
        key: [
            entry(targets[name], record)
            for name, record in unit.items()
            if _field(record, "type", str, "hsaco") == "hsaco"
        ]
        for key, unit in records.items()
    }
    total = sum(entry.size for entries in units.values() for entry in entries)
    if total > most_expanded_bytes(len(data)):
        raise CodeObjectError(f"its code objects expand to {total:,} bytes; {EXPANSION_LIMIT}")
    return units


@contextmanager
def _naming(archive: str) -> Iterator[None]:
    try:
        yield
    except CodeObjectError as error:
        raise CodeObjectError(f"its kpack archive {printable(archive)}: {error}") from None


def _read_from(archive: str, entry: Entry) -> bytes:
    with _naming(archive):
        return entry.read()


def _search_paths(reference: object, library: str | os.PathLike[str] | None) -> list[str]:
    """Absolute paths, which may have a placeholder for the target."""
    paths = _field(reference, "kpack_search_paths", list)
    if not paths or not all(isinstance(path, str) and "\0" not in path for path in paths):
        raise CodeObjectError("corrupt: kpack's field 'kpack_search_paths' is malformed")
    if len(paths) > MAX_ARCHIVES:
        raise CodeObjectError(f"it names {len(paths)} kpack archives; the limit is {MAX_ARCHIVES}")
    if (longest := max(map(len, paths))) > MAX_PATH_CHARACTERS:
        raise CodeObjectError(
            f"the path of a kpack archive has {longest:,} characters; "
            f"the limit is {MAX_PATH_CHARACTERS:,}"
        )
    if library is None and not all(map(os.path.isabs, paths)):
        raise CodeObjectError(
            "its GPU code is in kpack archives, which are found from its own folder; give its path"
        )
    folder = os.path.dirname(os.path.realpath(library or "/"))  # HIP follows links to it too
    return [os.path.realpath(os.path.join(folder, path)) for path in paths]


def _installed(search_paths: list[str]) -> list[str]:
    """The archives that exist, for any target."""
    patterns = [glob.escape(path).replace(_ANY_TARGET, "gfx*", 1) for path in search_paths]
    found = list(dict.fromkeys(path for each in patterns for path in sorted(glob.iglob(each))))
    if not found:
        wanted = printable(" or ".join(search_paths[:4]).replace(_ANY_TARGET, "gfx*"))
        raise CodeObjectError(f"its GPU code is in a kpack archive, but there is no {wanted}")
    if len(found) > MAX_ARCHIVES:
        raise CodeObjectError(f"it has {len(found)} kpack archives; the limit is {MAX_ARCHIVES}")
    return found


def follow_reference(
    section: memoryview,
    library: str | os.PathLike[str] | None,
    map_file: Callable[[str], Buffer],
) -> Units:
    """A library's units, from all the archives that its reference section leads to."""
    reference = _unpack(section, f"the section {REFERENCE_SECTION}", MAX_REFERENCE_BYTES)
    name = _field(reference, "kernel_name", str)
    archives = _installed(_search_paths(reference, library))
    units = defaultdict[str, list[Entry]](list)
    for archive in archives:
        with _naming(archive):
            contents = read_archive(map_file(archive))
        for key, entries in contents.items():
            if key.rpartition("#")[0] == name:
                units[key] += [replace(e, read=partial(_read_from, archive, e)) for e in entries]
    if not units:
        raise CodeObjectError(
            printable(f"its kpack archives have no code for {name}: {', '.join(archives[:4])}")
        )
    return units


def in_order(units: Units) -> list[list[Entry]]:
    """By library, and then as in the fat binary that each was split from."""

    def place(key: str) -> tuple[str, int, str]:
        library, _, number = key.rpartition("#")
        return library, len(number), number

    return [units[key] for key in sorted(units, key=place)]
