"""Lists and reads the members of tar and zip archives, in memory."""

import io
import lzma
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from rukh.kfd.topology import TopologyError

MAX_FILE_BYTES = 1 << 16  # of a topology's file, a tar header, and what a hard link stands for
_MAX_PADDING = 1 << 20

# What reading a damaged archive raises. RuntimeError comes from an encrypted zip.
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)

# The start of a zip, gzip, bzip2, xz or plain tar file.
_ARCHIVE_START = re.compile(rb"PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar", re.DOTALL)


class NoArchive(TopologyError):
    """A file is neither a tar archive nor a zip archive."""


class Entry(NamedTuple):
    name: str
    size: int
    read: Callable[[], bytes] | None  # None unless it is a plain file


def entries(file: BinaryIO, inner_levels: int) -> Iterator[Entry]:
    """An archive's members, and those of archives nested in it up to `inner_levels` deep.

    Each is yielded before it is expanded, so that the caller can stop at a limit on size.
    """
    is_zip = file.read(4) in (b"PK\3\4", b"PK\5\6")  # the second, if it is empty
    file.seek(0)
    for entry in _zip_entries(file) if is_zip else _tar_entries(file):
        yield entry
        if inner_levels and entry.read and _ARCHIVE_START.match(data := entry.read()):
            with suppress(NoArchive):  # such as a compressed log
                for inner in entries(io.BytesIO(data), inner_levels - 1):
                    yield inner._replace(name=f"{entry.name}/{inner.name}")


def _zip_entries(file: BinaryIO) -> Iterator[Entry]:
    def read(member: zipfile.ZipInfo) -> bytes:
        with archive.open(member) as contents:
            return contents.read(member.file_size)  # a plain `read` would expand more than that

    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            is_link = stat.S_ISLNK(member.external_attr >> 16)
            name = member.filename.replace("\\", "/")
            yield Entry(name, member.file_size, None if is_link else partial(read, member))


class _Member(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """`tarfile`'s hook for subclasses. It would read a header of any length into memory."""
        if not self.isreg() and self.size > MAX_FILE_BYTES:
            raise TopologyError(f"a header in the archive has over {MAX_FILE_BYTES:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar_entries(file: BinaryIO) -> Iterator[Entry]:
    def read(member: tarfile.TarInfo) -> bytes:
        contents = archive.extractfile(member)
        return contents.read() if contents else b""

    try:
        archive = tarfile.open(fileobj=file, tarinfo=_Member)  # noqa: SIM115
    except tarfile.ReadError:
        raise NoArchive("it is not a folder, a tar archive or a zip archive") from None
    # Small files are kept for hard links to them. `tarfile` would follow each link by expanding
    # a compressed archive again from its start.
    small_files: dict[str, bytes] = {}
    with archive:
        for member in archive:
            header_bytes = member.offset_data - member.offset
            if member.islnk() and member.linkname in small_files:
                data = small_files[member.name] = small_files[member.linkname]
                yield Entry(member.name, header_bytes + len(data), partial(bytes, data))
            elif member.isreg() and member.size <= MAX_FILE_BYTES:
                data = small_files[member.name] = read(member)
                yield Entry(member.name, header_bytes + member.size, partial(bytes, data))
            else:
                reader = partial(read, member) if member.isreg() else None
                yield Entry(member.name, header_bytes + member.size, reader)
        # The checksum of a compressed archive comes after its last member.
        if archive.fileobj and len(archive.fileobj.read(_MAX_PADDING + 1)) > _MAX_PADDING:
            raise TopologyError("the archive is damaged: much follows its last member")
