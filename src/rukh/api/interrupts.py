"""Holding Ctrl-C back for a moment, and getting a word in before SIGTERM."""

import ctypes
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_sigaction = ctypes.PyDLL(None).sigaction


class _Action(ctypes.Structure):
    """A `struct sigaction`, with room to spare."""

    _fields_ = ("handler", ctypes.c_void_p), ("rest", ctypes.c_byte * 248)


def _action_for(number: int) -> _Action:
    """What the signal does now. `signal.getsignal` misses a handler that C code has installed."""
    action = _Action()
    _sigaction(number, None, ctypes.byref(action))
    return action


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Delivers SIGINT only at the end. For work that is brief, and never for a wait on a kernel.

    The runtime and the virtual driver are Python, so unlike a system call they could otherwise be
    stopped with their books half written.
    """
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held: list[tuple[int, Any]] = []
    action = _action_for(signal.SIGINT)
    signal.signal(signal.SIGINT, lambda number, frame: held.append((number, frame)))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        _sigaction(signal.SIGINT, ctypes.byref(action), None)
        if held:
            handler(*held[0])


@contextmanager
def before_termination(action: Callable[[], None]) -> Iterator[None]:
    """Runs the action if SIGTERM comes meanwhile, and then lets the signal end the process.

    It does nothing if the program handles or ignores SIGTERM. Only the main thread can have a
    handler, and only while it waits: a long call into C would keep one from running.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or _action_for(signal.SIGTERM).handler:  # SIG_DFL is null
        yield
        return

    def terminate(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # timeout(1) sends it twice
        try:
            action()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
