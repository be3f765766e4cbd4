"""A topology's files, saved to an archive and read back from an archive or a folder.

Nothing is ever unpacked, so no name in an archive can reach the file system.
"""

import io
import os
import re
import stat
import tarfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rukh.errors import RukhError
from rukh.kfd import archives
from rukh.kfd.archives import MAX_FILE_BYTES, Entry
from rukh.kfd.topology import LISTS, TopologyError
from rukh.text import quoted
from rukh.toml_file import parse_toml

FORMAT = 1
MANIFEST = "rukh-capture.toml"

MAX_ENTRIES = 200_000
MAX_DEPTH = 16
MAX_BYTES = 1 << 28  # tar pads each file of sysfs to a page
MAX_INNER_ARCHIVES = 2  # one inside the other

_INDEX = "(?:0|[1-9][0-9]{0,5})"
_FILE = re.compile(
    rf"(?P<root>(?:.*/)?)(?P<path>generation_id|system_properties|{re.escape(MANIFEST)}"
    rf"|nodes/{_INDEX}/(?:gpu_id|name|(?:(?:{'|'.join(LISTS)})/{_INDEX}/)?properties))"
)


@dataclass
class Capture:
    files: dict[str, str]  # by path within the tree
    denied: set[int] = field(default_factory=set)  # nodes that Linux would not show, in a container

    @classmethod
    def read(cls, source: Path) -> "Capture":
        """The tree may lie anywhere within `source`, among other files. If an archive has no
        tree of its own, one is sought in the archives that it holds."""
        try:
            tree = _collect(_entries(source, 0))
            if tree is None and source.is_file():
                tree = _collect(_entries(source, MAX_INNER_ARCHIVES))
        except OSError as error:
            raise TopologyError(f"it cannot be read: {error.strerror or error}") from None
        except archives.DAMAGE as error:
            raise TopologyError(f"the archive is damaged: {error}") from None
        if tree is None:
            raise TopologyError("it holds no KFD topology: there is no nodes/0/properties")
        return tree

    def save(self, destination: Path) -> None:
        """Writes a gzipped tar. It never replaces a file."""
        manifest = f"format = {FORMAT}\ndenied = {sorted(self.denied)}\n"
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for path, text in {MANIFEST: manifest, **self.files}.items():
                member, data = tarfile.TarInfo(f"topology/{path}"), text.encode()
                member.size, member.mtime = len(data), int(time.time())
                archive.addfile(member, io.BytesIO(data))
        try:
            with destination.open("xb") as file:
                file.write(packed.getvalue())
        except OSError as error:
            raise TopologyError(f"cannot write {destination}: {error.strerror}") from None


def files_in(folder: Path) -> Iterator[Path]:
    """The files of a folder that `Capture.read` reads."""
    prefix = _prefix(folder)
    for count, (name, _, read) in enumerate(_folder_entries(folder, prefix), 1):
        _check_entry(name, count, 0)
        if read:
            yield folder / name.removeprefix(prefix)


def _prefix(folder: Path) -> str:
    return "nodes/" if folder.resolve().name == "nodes" else ""


def _collect(entries: Iterator[Entry]) -> Capture | None:
    trees: dict[str, Capture] = {}
    total = 0
    for count, (name, size, read) in enumerate(entries, 1):
        total += size
        _check_entry(name, count, total)
        if not (match := _FILE.fullmatch(name)):
            continue
        if read is None:
            raise TopologyError(f"{name!r} is a link or a special file")
        if size > MAX_FILE_BYTES:
            raise TopologyError(f"{name!r} has over {MAX_FILE_BYTES:,} bytes")
        tree, path = trees.setdefault(match["root"], Capture({})), match["path"]
        try:
            tree.files[path] = read().rstrip(b"\0").decode("utf-8-sig")
        except UnicodeDecodeError:
            raise TopologyError(f"{name!r} is not UTF-8 text") from None
        except PermissionError:
            if not path.startswith("nodes/"):
                raise
            tree.denied.add(int(path.split("/")[1]))
    roots = [root for root, tree in trees.items() if any("/" in path for path in tree.files)]
    if not roots:
        return None
    if len(roots) > 1:
        raise TopologyError(f"it holds several topologies: in {roots[0]!r} and in {roots[1]!r}")
    tree = trees[roots[0]]
    if MANIFEST in tree.files:
        tree.denied |= _denied_nodes(tree.files.pop(MANIFEST))
    return tree


def _check_entry(name: str, count: int, total: int) -> None:
    parts = name.split("/")
    if count > MAX_ENTRIES:
        raise TopologyError(f"it has over {MAX_ENTRIES:,} entries")
    if total > MAX_BYTES:
        raise TopologyError(f"it holds over {MAX_BYTES >> 20} MiB")
    if len(parts) > MAX_DEPTH:
        raise TopologyError(f"{name[:200]!r} is nested more than {MAX_DEPTH} deep")
    if ".." in parts:
        raise TopologyError(f"{name[:200]!r} leads out of the archive")


def _denied_nodes(manifest: str) -> set[int]:
    try:
        fields = parse_toml(manifest)
        if (version := fields.get("format", 1)) == FORMAT:
            return set(map(int, fields["denied"]))
    except (RukhError, ValueError, KeyError, TypeError, OverflowError):
        raise TopologyError(f"its {MANIFEST} is damaged") from None
    raise TopologyError(f"it is a capture of format {quoted(version)}; this Rukh reads {FORMAT}")


def _entries(source: Path, inner_levels: int) -> Iterator[Entry]:
    status = source.stat()
    if stat.S_ISDIR(status.st_mode):
        yield from _folder_entries(source, _prefix(source))
        return
    if not stat.S_ISREG(status.st_mode):
        raise TopologyError("it is neither a folder nor a plain file")
    if status.st_size > MAX_BYTES:
        raise TopologyError(f"it holds over {MAX_BYTES >> 20} MiB")
    with source.open("rb") as file:
        yield from archives.entries(file, inner_levels)


def _folder_entries(folder: Path, prefix: str) -> Iterator[Entry]:
    with os.scandir(folder) as entries:
        for entry in entries:
            name, path = prefix + entry.name, Path(entry.path)
            is_wanted = entry.is_file(follow_symlinks=False) and _FILE.fullmatch(name)
            if is_wanted:
                yield Entry(name, entry.stat().st_size, path.read_bytes)
            else:
                yield Entry(name, 0, None)
            if entry.is_dir(follow_symlinks=False):
                yield from _folder_entries(path, f"{name}/")
