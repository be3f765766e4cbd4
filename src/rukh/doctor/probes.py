"""Tries each thing that a run needs of Linux. A probe that fails raises, or is killed."""

import ctypes
import mmap
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from rukh.doctor.result import Grade, Result
from rukh.limits import limit_behind
from rukh.memory.memfd import create_memfd
from rukh.run.folder import private_folder
from rukh.settings import Settings

_PAGE_BYTES = 4096
_SERVICE_THREADS = 8  # beside those that run waves: firmware, compiler, rings and clients
_MORE_PROCESSES = "raise `ulimit -u`, `ulimit -v` or the container's limit on processes."
_PTRACE_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")

_libc = ctypes.CDLL(None, use_errno=True)


class _Iovec(ctypes.Structure):
    _fields_ = ("base", ctypes.c_void_p), ("length", ctypes.c_size_t)


class _Probe(NamedTuple):
    need: str
    attempt: Callable[[], None]
    remedy: str


def _require_success(result: int, call: str) -> None:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{call}: {os.strerror(code)}")


def _check_pages() -> None:
    if mmap.PAGESIZE != _PAGE_BYTES:
        raise OSError(f"this kernel's have {mmap.PAGESIZE // 1024} KiB")


def _read_proc() -> None:
    if Path("/proc/self").resolve(strict=True).name != str(os.getpid()):
        raise OSError("/proc is that of another PID namespace")
    Path("/proc/thread-self/maps").read_bytes()


def _share_memory() -> None:
    descriptor = create_memfd("rukh-probe")
    os.ftruncate(descriptor, _PAGE_BYTES)
    mmap.mmap(descriptor, _PAGE_BYTES)[0] = 1


def _make_memory_executable() -> None:
    page = mmap.mmap(-1, _PAGE_BYTES, mmap.MAP_PRIVATE)
    start = ctypes.byref(ctypes.c_char.from_buffer(page))
    access = mmap.PROT_READ | mmap.PROT_EXEC
    _require_success(_libc.mprotect(start, ctypes.c_size_t(_PAGE_BYTES), access), "mprotect")


def _reach_a_childs_memory() -> None:
    word = ctypes.c_uint64()
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        ours.close()
        theirs.recv(1)  # until this probe ends
        os._exit(0)
    place = ctypes.byref(_Iovec(ctypes.addressof(word), ctypes.sizeof(word)))
    one, no_flags = ctypes.c_ulong(1), ctypes.c_ulong(0)
    try:
        for call in "process_vm_readv", "process_vm_writev":
            _require_success(_libc[call](child, place, one, place, one, no_flags), call)
    finally:
        ours.close()
        os.waitpid(child, 0)


def _remedy_for_reaching() -> str:
    with suppress(OSError):
        if (scope := int(_PTRACE_SCOPE.read_text())) > 1:
            reboot = ", and reboot, since 3 cannot be lowered" if scope > 2 else ""
            return f"set the sysctl kernel.yama.ptrace_scope to 1{reboot}."
    return "allow both calls in the seccomp profile. In Docker, `--cap-add SYS_PTRACE` does."


def _listen_in_a_folder() -> None:
    with private_folder() as folder:
        (folder / "file").write_bytes(bytes(_PAGE_BYTES))
        (folder / "link").symlink_to("file")
        os.chdir(folder)  # a socket's address may be too short for the folder's name
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET).bind("socket")


def _start_threads() -> None:
    never = threading.Event()
    for _ in range(Settings.from_environment().threads + _SERVICE_THREADS):
        threading.Thread(target=never.wait).start()


def _probes() -> list[_Probe]:
    return [
        _Probe("pages of 4 KiB", _check_pages, "boot a kernel that has 4 KiB pages."),
        _Probe("/proc", _read_proc, "mount it in this chroot or container."),
        _Probe("memfd, for the GPUs' memory", _share_memory, "allow memfd_create under seccomp."),
        _Probe(
            "executable memory, for translated kernels",
            _make_memory_executable,
            "turn off systemd's MemoryDenyWriteExecute, or allow SELinux's execmem.",
        ),
        _Probe(
            "process_vm_readv and process_vm_writev, for a program's memory",
            _reach_a_childs_memory,
            _remedy_for_reaching(),
        ),
        _Probe(
            "a temporary folder with links and a Unix socket",
            _listen_in_a_folder,
            "set TMPDIR to a writable, local folder. /bin/sh and /dev/null must exist too.",
        ),
        _Probe("threads", _start_threads, f"{_MORE_PROCESSES} Or lower RUKH_THREADS."),
    ]


def _report_and_exit(attempt: Callable[[], None], pipe: int) -> NoReturn:
    try:
        attempt()
    except Exception as error:
        os.write(pipe, os.fsencode(limit_behind(error) or str(error) or repr(error)))
    finally:
        os._exit(0)


def _failure_of(attempt: Callable[[], None]) -> str:
    """Why it fails, or "". It runs in a child, since seccomp may kill what it forbids."""
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe:
        try:
            if not (child := os.fork()):
                _report_and_exit(attempt, writing)
        finally:
            os.close(writing)
        said = os.fsdecode(pipe.read())
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return f"killed by {signal.Signals(-status).name}" if status < 0 else said


def probe_host() -> Iterator[Result]:
    """A result for each need. It forks, so the process must have only one thread."""
    for need, attempt, remedy in _probes():
        try:
            failure = _failure_of(attempt)
        except OSError as error:
            text = f"cannot start a process: {limit_behind(error) or error.strerror}"
            yield Result(Grade.PROBLEM, text, _MORE_PROCESSES)
            return
        if failure:
            yield Result(Grade.PROBLEM, f"{need}: {failure}", remedy)
        else:
            yield Result(Grade.OK, need)
