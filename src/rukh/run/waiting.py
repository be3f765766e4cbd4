"""Waits for the program of `rukh run`: passes signals on to it, and ends it on a timeout."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rukh.engine.running import Dispatches, Running
from rukh.engine.watchdog import Watchdog
from rukh.run.kernel_watch import KernelWatch

TIMEOUT_STATUS = 124  # as timeout(1)'s

# What stops or continues a job must reach this process too, and the rest are about itself.
_OWN_SIGNALS = """SIGKILL SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGCONT SIGPIPE SIGXFSZ
    SIGSEGV SIGBUS SIGFPE SIGILL SIGTRAP SIGSYS"""
_AWAITED_SIGNALS = signal.valid_signals() - {signal.Signals[name] for name in _OWN_SIGNALS.split()}
_CAUSES: dict[int, str] = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated"}
_GRACE_SECONDS = 2  # between SIGTERM and SIGKILL


@contextmanager
def signals_held() -> Iterator[set[int | signal.Signals]]:
    """Blocks the signals that `wait_for` takes, in new threads too. Gives the earlier mask."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignoring it would discard the exit status
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED_SIGNALS)
    try:
        yield before
    finally:
        while signal.sigtimedwait(_AWAITED_SIGNALS, 0):  # meant for a program that has ended
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def wait_for(child: int, watch: KernelWatch, dispatches: Dispatches, timeout: float | None) -> int:
    """The child's exit status, or minus its signal; TIMEOUT_STATUS if a kernel ran too long."""
    timed_out, waiter = threading.Event(), threading.get_ident()

    def on_overdue(overdue: list[Running]) -> None:
        try:
            watch.name("timeout", overdue)
        finally:
            timed_out.set()
            signal.pthread_kill(waiter, signal.SIGCHLD)

    with ExitStack() as parts:
        if timeout is not None:
            parts.callback(Watchdog(dispatches, timeout, on_overdue).close)
        status = _pass_signals_on(child, watch, timed_out)
    if status is None:
        _end(child)
    if status is None or timed_out.is_set():
        return TIMEOUT_STATUS
    for number in _CAUSES.keys() & {-status, *signal.sigpending()}:
        watch.name_all(_CAUSES[number])
    return status


def _pass_signals_on(child: int, watch: KernelWatch, timed_out: threading.Event) -> int | None:
    """Forwards signals until the child ends, and gives its status; None after a timeout."""
    while (status := _status(child)) is None:
        received = signal.sigwaitinfo(_AWAITED_SIGNALS)
        if timed_out.is_set():
            break
        if received.si_signo in _CAUSES:
            watch.name_all(_CAUSES[received.si_signo])
        # A terminal signals the whole job, the program included, except that it tells only the
        # session's leader when it hangs up.
        hung_up = received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
        if hung_up or (received.si_code <= 0 and received.si_pid != child):
            os.kill(child, received.si_signo)
    return status


def _status(child: int) -> int | None:
    ended, status = os.waitpid(child, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None


def _end(child: int) -> None:
    os.kill(child, signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    while _status(child) is None:
        if not signal.sigtimedwait([signal.SIGCHLD], max(deadline - time.monotonic(), 0)):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            return
