"""Compiled code on disk. It is only ever a saving, so no failure here is an error."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

_DIGEST_BYTES = 16


def digest(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"\0".join(parts), digest_size=_DIGEST_BYTES).digest()


class DiskCache:
    """An entry is a file, named for its key, that begins with a digest of its key and contents.

    Writers rename a finished file into place, so readers see all of an entry or none.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, key: bytes) -> Path:
        return self._folder / digest(key).hex()

    def get(self, key: bytes) -> bytes | None:
        try:
            entry = self._path(key).read_bytes()
        except OSError:
            return None
        check, data = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
        return data if check == digest(key, data) else None

    def put(self, key: bytes, data: bytes) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, name = tempfile.mkstemp(dir=self._folder, suffix=".part")
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(digest(key, data) + data)
                os.replace(name, self._path(key))
            finally:
                Path(name).unlink(missing_ok=True)
