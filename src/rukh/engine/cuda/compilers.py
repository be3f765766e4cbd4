"""Has other processes compile kernels, so that neither Python nor LLVM is held up in this one."""

import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

from rukh import forks
from rukh.engine.cuda import compiling
from rukh.engine.cuda.compiling import FAILED, READ, STEP, STEPS, Channel, Job
from rukh.memory.space import Permission
from rukh.text import say

_MOST_PROCESSES = 4  # each takes some hundreds of megabytes on the card
_IDLE_SECONDS = 30  # after which one ends
_FIRST_REPORT_SECONDS, _LONGEST_SILENCE_SECONDS = 5, 60


@dataclass(eq=False)
class Order:
    """A job, with what its kernel does for it. Those functions run on the compilers' threads."""

    job: Job
    name: Callable[[], str]
    read: Callable[[int, int, Permission], bytes]
    finish: Callable[[int, Any], None]  # takes the last message
    wanted_at: float = field(default_factory=time.monotonic)  # the latest goes first


class _Progress:
    """Says now and then how far a long compilation has got."""

    def __init__(self, order: Order) -> None:
        self._order, self._began, self.step = order, time.monotonic(), 0
        self._due = _FIRST_REPORT_SECONDS

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def wait_for(self, file: Any) -> None:
        readable = select.poll()
        readable.register(file, select.POLLIN)
        while (left := self._due - self._seconds()) <= 0 or not readable.poll(1000 * left):
            step = f"step {self.step + 1} of {len(STEPS)}, {STEPS[self.step]}"
            say(f"kernel {self._order.name()} has been compiling for {self._due} s: {step}")
            self._due += min(self._due, _LONGEST_SILENCE_SECONDS)

    def end(self) -> None:
        if self._due > _FIRST_REPORT_SECONDS:
            say(f"kernel {self._order.name()} took {self._seconds():.0f} s to compile")


class _Compiler:
    def __init__(self) -> None:
        command = sys.executable, "-P", "-m", compiling.__name__
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with forks.starting_process:  # in a session of its own, so that Ctrl-C does not reach it
            self.process = subprocess.Popen(
                command, env=environment, start_new_session=True, **pipes
            )
        self._channel = Channel(cast(Any, self.process.stdout), cast(Any, self.process.stdin))

    def compile(self, order: Order) -> tuple[int, Any]:
        """Raises `EOFError` or `OSError` if the process has ended."""
        channel, progress = self._channel, _Progress(order)
        channel.send(*order.job)
        while True:
            progress.wait_for(channel.incoming)
            kind, *parts = channel.receive()
            if kind == READ:
                channel.send(order.read(parts[0], parts[1], Permission(parts[2])))
            elif kind == STEP:
                progress.step = parts[0]
                channel.send(None)
            else:
                progress.end()
                return kind, parts[0]

    def close(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:  # which closes the pipes, and waits
            pass


class Compilers:
    """All of a process's engines share them. Each compiler is served by a thread."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: set[Order] = set()
        self._running: dict[Order, _Compiler] = {}
        self._threads = self._idle = 0
        self._most = max(min(len(os.sched_getaffinity(0)) // 2, _MOST_PROCESSES), 1)

    def submit(self, order: Order) -> None:
        with self._changed:
            self._waiting.add(order)
            if self._idle < len(self._waiting) and self._threads < self._most:
                threading.Thread(target=self._serve, name="rukh-cuda-compiler", daemon=True).start()
                self._threads, self._idle = self._threads + 1, self._idle + 1
            self._changed.notify_all()

    def cancel(self, order: Order) -> bool:
        """Returns once none of the order's functions can be called. False if it had ended."""
        with self._changed:
            was_pending = order in self._waiting or order in self._running
            self._waiting.discard(order)
            if order in self._running:
                self._running[order].process.kill()
                self._running[order].process.wait()
                self._changed.wait_for(lambda: order not in self._running)
            return was_pending

    def _take(self, compiler: _Compiler | None) -> tuple[Order, _Compiler] | None:
        """The next order, and a compiler for it. None if the thread is to end."""
        with self._changed:
            has_order = self._changed.wait_for(lambda: self._waiting, _IDLE_SECONDS)
            self._idle -= 1
            while has_order and self._waiting:
                order = max(self._waiting, key=lambda order: order.wanted_at)
                self._waiting.remove(order)
                if compiler and compiler.process.poll() is not None:
                    compiler.close()
                    compiler = None
                try:
                    self._running[order] = compiler or _Compiler()
                    return order, self._running[order]
                except OSError as error:
                    order.finish(FAILED, f"the compiler could not be started: {error}")
            self._threads -= 1
            return None

    def _carry_out(self, order: Order, compiler: _Compiler) -> _Compiler | None:
        """Gives the compiler, if it can take another."""
        try:
            order.finish(*compiler.compile(order))
            return compiler
        except Exception as error:  # a dispatch is waiting, and must hear
            compiler.close()
            has_ended = isinstance(error, EOFError | BrokenPipeError)
            cause = f"its process ended with {compiler.process.returncode}" if has_ended else error
            order.finish(FAILED, f"the compiler failed: {cause}")
            return None
        finally:
            with self._changed:
                del self._running[order]
                self._idle += 1
                self._changed.notify_all()

    def _serve(self) -> None:
        compiler = None
        while taken := self._take(compiler):
            compiler = self._carry_out(*taken)
            del taken  # or its kernel would live as long as the thread waits
        if compiler:
            compiler.close()


COMPILERS = Compilers()
