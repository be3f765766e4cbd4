"""Finds a client process in /proc, also after its main thread has exited.

Linux names a process by its main thread. Once that has called `pthread_exit`, the process's id
leads to no memory, descriptors or working folder, though any other thread's id still does.
"""

from contextlib import suppress
from pathlib import Path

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
