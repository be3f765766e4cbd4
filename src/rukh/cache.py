"""Compiled code on disk. It is only ever a saving, so no failure here is an error."""

import fcntl
import hashlib
import os
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

_DIGEST_BYTES = 16
_BLOCK_BYTES = 4096  # what a file system gives even the smallest file
_FOLDER, _LEDGER = "entries-1", "ledger"
# An entry, or what a writer that was killed left behind. Nothing else is ever deleted.
_OURS = re.compile(r"[0-9a-f]{32}|tmp\w+\.part")


def digest(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"\0".join(parts), digest_size=_DIGEST_BYTES).digest()


def _blocks(size: int) -> int:
    return -(-size // _BLOCK_BYTES)


@dataclass(frozen=True)
class DiskCache:
    """An entry is a file, named for its key, that begins with a digest of its key and contents.

    Writers rename a finished file into place, so readers see all of an entry or none. They also
    append a byte to the ledger for each block, so its length is the cache's size, and the entries
    are listed only when that passes the limit. An entry's time is that of its last use.
    """

    root: Path
    limit: int  # in bytes, for all sections together
    prefix: bytes = b""

    def section(self, *name: bytes) -> "DiskCache":
        """A part whose keys are apart from all others'."""
        return replace(self, prefix=digest(self.prefix, *name))

    def _path(self, key: bytes) -> Path:
        return self.root.joinpath(_FOLDER, digest(self.prefix, key).hex())

    def get(self, key: bytes) -> bytes | None:
        path = self._path(key)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):  # it may be read-only
            os.utime(path)
        check, data = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
        return data if check == digest(self.prefix, key, data) else None

    def put(self, key: bytes, data: bytes) -> None:
        path, entry = self._path(key), digest(self.prefix, key, data) + data
        blocks, room = _blocks(len(entry)), self.limit // _BLOCK_BYTES
        if blocks > room // 2:  # it would push out nearly all the others
            return
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, name = tempfile.mkstemp(dir=path.parent, suffix=".part")
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(entry)
                os.replace(name, path)
            finally:
                Path(name).unlink(missing_ok=True)
            with path.with_name(_LEDGER).open("ab", buffering=0) as ledger:
                ledger.write(bytes(blocks))
                if ledger.tell() > room:
                    # If another writer is trimming, this fails, and leaves the work to it.
                    fcntl.flock(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    before = ledger.seek(0, os.SEEK_END)
                    left = _trim(path.parent, room * 3 // 4)
                    ledger.truncate(left + ledger.seek(0, os.SEEK_END) - before)


def _trim(folder: Path, room: int) -> int:
    """Deletes the least recently used entries until the rest fit, and gives their blocks."""
    entries = []
    with os.scandir(folder) as files:
        for file in files:
            with suppress(FileNotFoundError):
                if _OURS.fullmatch(file.name):
                    status = file.stat()
                    entries.append((status.st_mtime_ns, _blocks(status.st_size), file.name))
    total = sum(blocks for _, blocks, _ in entries)
    for _, blocks, name in sorted(entries):
        if total <= room:
            break
        (folder / name).unlink(missing_ok=True)
        total -= blocks
    return total
