"""The private folder that holds a machine's socket, and its parts of /dev and /sys."""

import errno
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rukh.errors import RukhError
from rukh.text import printable

# Eight large cards have 10,000 files and folders, which take a disk seconds. A container's small
# share of memory is left to the program.
_IN_MEMORY = "/dev/shm"
_PLENTY_BYTES = 1 << 30


def fits_in_a_list(path: Path) -> bool:
    """Whether LD_PRELOAD and PATH can hold it. They have no way to escape their separators."""
    return not {" ", ":"} & set(str(path))


def _parent() -> Path:
    try:
        named = Path(tempfile.gettempdir()).resolve()
    except FileNotFoundError:  # none takes a file, and using this one will show why
        named = Path(os.environ.get("TMPDIR") or "/tmp").resolve()
    if "TMPDIR" in os.environ and fits_in_a_list(named):
        return named
    if os.access(_IN_MEMORY, os.W_OK) and shutil.disk_usage(_IN_MEMORY).free > _PLENTY_BYTES:
        return Path(_IN_MEMORY).resolve()
    return named if fits_in_a_list(named) else Path("/tmp").resolve()


@contextmanager
def private_folder() -> Iterator[Path]:
    """A temporary folder, which another process removes, so that it goes even if this is killed.

    A lack of room for its files becomes a `RukhError`."""
    parent = _parent()
    try:
        with _removed_afterwards(Path(tempfile.mkdtemp(prefix="rukh-", dir=parent))) as folder:
            yield folder
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            raise
        raise RukhError(
            f"cannot write the machine's files in {printable(parent)}: {error.strerror}. "
            "Set TMPDIR to another folder."
        ) from error


@contextmanager
def _removed_afterwards(folder: Path) -> Iterator[Path]:
    with ExitStack() as unless_started:
        unless_started.callback(folder.rmdir)
        remover = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r nothing; exec rm -rf -- "$0"', folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
        )
        unless_started.pop_all()
    with remover:
        yield folder
