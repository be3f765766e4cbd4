"""Processes that run the back end, since LLVM reports some errors by ending its process.

A worker serves one job at a time, and stays until its pipe is closed.
"""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import llvmlite
import msgpack

from rukh import forks
from rukh.cache import digest
from rukh.opencl.compiler.errors import BuildError
from rukh.opencl.compiler.options import Generation
from rukh.settings import Settings

MAX_WORKERS = 8
_PACKAGE = Path(__file__).parents[2]


class _Worker:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile("w+b", buffering=0)  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.backend"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # or NumPy starts a thread a core
            process_group=0,  # out of the reach of Ctrl-C
        )

    def run(self, *job: object) -> tuple[bytes | None, str]:
        """Gives the log, and no code if the job failed."""
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(job, self._process.stdin)
            self._process.stdin.flush()
            code = pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            status = self._process.wait()
            return None, self._take_log() or f"error: the back end ended with status {status}\n"
        return code, self._take_log()

    def _take_log(self) -> str:
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        self._log.seek(0)  # for the worker too
        self._log.truncate()
        return log

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError), self._log, self._process:
            pass


_idle: list[_Worker] = []
_turns = threading.Semaphore(MAX_WORKERS)


def _forget_workers() -> None:
    """In the child of a fork, the workers and the turns that were taken are the parent's."""
    global _turns
    _idle.clear()
    _turns = threading.Semaphore(MAX_WORKERS)


os.register_at_fork(after_in_child=_forget_workers)


@atexit.register
def _close_all() -> None:
    while _idle:
        _idle.pop().close()


@contextlib.contextmanager
def _worker() -> Iterator[_Worker]:
    with _turns:
        try:
            while not (worker := _idle.pop()).alive:
                worker.close()
        except IndexError:
            with forks.starting_process:
                worker = _Worker()
        yield worker
        _idle.append(worker)


def prepare() -> None:
    """Starts a worker if none is idle, and does not wait for it."""
    with _worker():
        pass


@cache
def _version() -> bytes:
    """Changes with any source that has a say in the code."""
    parts = "opencl/compiler", "lang", "math", "llvm", "targets"
    paths = (path for part in parts for path in (_PACKAGE / part).rglob("*"))
    sources = (path.read_bytes() for path in sorted(paths) if path.suffix in (".py", ".toml"))
    return digest(llvmlite.__version__.encode(), *sources)


def generate(units: tuple[bytes, ...], target: str, generation: Generation) -> tuple[bytes, str]:
    """A code object from modules of bitcode, and the log."""
    disk = Settings.from_environment().cache.section(_version())
    key = digest(msgpack.packb([units, target, generation]))
    if entry := disk.get(key):
        code, log = msgpack.unpackb(entry)
        return code, log
    with _worker() as worker:
        code, log = worker.run(units, target, generation)
    if code is None:
        raise BuildError(log)
    disk.put(key, msgpack.packb([code, log]))
    return code, log
