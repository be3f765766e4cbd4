"""Finds a client process in /proc, also after its main thread has exited.

Linux names a process by its main thread. Once that has called `pthread_exit`, the process's id
leads to no memory, descriptors or working folder, though any other thread's id still does.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_LIFELINE_NAME = b"rukh-driver\n"  # as run/preload/lifeline.c names its thread


def lasting_thread(pid: int) -> int:
    """The id of a thread that lasts as long as the process.

    That is the preloaded library's own thread. A process without one has only its main thread to
    offer. The name is looked for, since the ids that a process sees may be another namespace's.
    """
    with suppress(FileNotFoundError, ProcessLookupError):
        for task in reversed(list(Path(f"/proc/{pid}/task").iterdir())):
            with suppress(FileNotFoundError, ProcessLookupError):  # a thread that has just ended
                if (task / "comm").read_bytes() == _LIFELINE_NAME:
                    return int(task.name)
    return pid


def has_one_thread_left(pid: int) -> bool:
    """Whether the main thread has exited, and all of the others but one."""
    try:
        status = Path(f"/proc/{pid}/status").read_bytes()
    except OSError:
        return False
    return b"\nState:\tZ" in status and b"\nThreads:\t2\n" in status  # the zombie counts


class Area(NamedTuple):
    """A line of a process's `maps`."""

    access: bytes  # such as rw-p
    name: bytes  # with the fields between the two


def mapped_areas(proc_folder: Path, address: int, size: int) -> list[Area]:
    """The areas that hold a range. There are none if it has a gap."""
    areas, checked = [], address
    with open(proc_folder / "maps", "rb") as lines:  # Linux writes only those read
        for line in lines:
            span, access, name = line.split(maxsplit=2)
            start, _, end = span.partition(b"-")
            if int(end, 16) <= checked:
                continue
            if int(start, 16) > checked:
                break
            areas.append(Area(access, name))
            if (checked := int(end, 16)) >= address + size:
                return areas
    return []


class MappedFile(NamedTuple):
    """A file in a process's `maps`. For a process in a container, its two paths may differ."""

    path: str  # as `maps` has it
    readable: str  # by which this process can open it, also once the other has ended


# A path through a descriptor that stays open, by each file's device and inode.
_held: dict[tuple[int, int], str] = {}


def mapped_file(proc_folder: Path, path: str) -> MappedFile:
    """The file at a path in a process's `maps`, where this process may have another file or none.

    For a chroot in this process's own mount namespace, `maps` has this process's paths already.
    """
    try:
        theirs = f"{proc_folder}/root{path}"
        status = os.stat(theirs)
        if os.path.exists(path) and os.path.samestat(status, os.stat(path)):
            return MappedFile(path, path)
        identity = status.st_dev, status.st_ino
        if identity not in _held:
            _held[identity] = f"/proc/self/fd/{os.open(theirs, os.O_PATH)}"
        return MappedFile(path, _held[identity])
    except OSError:
        return MappedFile(path, path)


def process_name(pid: int) -> str:
    """The short name that Linux keeps for a process, or nothing if it has gone."""
    try:
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").rstrip("\n")
    except OSError:
        return ""
