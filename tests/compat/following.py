"""Runs a batch of cases in one program, and starts it again after a crash or a hang."""

import os
import re
import select
import signal
import subprocess
import time
from collections import deque
from contextlib import suppress

from tests.compat.cases import Result, Status
from tests.compat.roots import is_failure

STARTED = "started"
_LINES_KEPT = 40
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Some programs catch a fatal signal and go on, though every later case would fail.
_FATAL = re.compile(r"^rukh: (?!a card may differ)|Received signal")
_GTEST = re.compile(r"\[ +(RUN|OK|FAILED|SKIPPED) +\] ([^\s,]+)(.*)")
_GTEST_WORDS = {"OK": Status.PASSED, "FAILED": Status.FAILED, "SKIPPED": Status.SKIPPED}


class Program:
    """A running command whose output is read by lines. It ends with the `with` block."""

    def __init__(self, command, patience):
        self._patience = patience
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd="/tmp",
            start_new_session=True,
        )
        self._since = time.monotonic()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._process.stdout.close()

    def lap(self):
        """Gives the seconds since the last lap, and renews the program's time limit."""
        before, self._since = self._since, time.monotonic()
        return self._since - before

    def _time_left(self):
        return max(0, self._since + self._patience - time.monotonic())

    def lines(self):
        """Yields lines until the output ends or the time is up."""
        pipe, rest = self._process.stdout.fileno(), b""
        while (left := self._time_left()) and select.select([pipe], [], [], left)[0]:
            if not (data := os.read(pipe, 1 << 16)):
                break
            *lines, rest = (rest + data).split(b"\n")
            yield from (_COLOUR.sub("", line.decode(errors="replace")) for line in lines)
        if rest:
            yield rest.decode(errors="replace")

    def end(self):
        """Waits for the program, and gives how it ended, as a status and in words."""
        try:
            code = self._process.wait(self._time_left())
        except subprocess.TimeoutExpired:
            return Status.HUNG, f"(no result in {self._patience:g} s)"
        status = Status.CRASHED if is_failure(code) else Status.PASSED
        return status, f"(the program ended with {code})"


def read_gtest(line):
    """The test that a line of GoogleTest's output starts or ends, with STARTED or its status."""
    match _GTEST.search(line):
        case None:
            return None
        case found if found[1] == "RUN":
            return found[2], STARTED
        # The summary's lines have no times. Nor has a failure whose parameter holds a newline.
        case found if found[3].endswith(" ms)") or found[1] == "FAILED":
            return found[2], _GTEST_WORDS[found[1]]


def run_alone(name, command, patience):
    """Runs a program that is one case, and passes if it exits with 0."""
    with Program(command, patience) as program:
        output = list(program.lines())
        status, ending = program.end()
        return Result(name, status, program.lap(), "\n".join([*output[-_LINES_KEPT:], ending]))


def run_batch(cases, command, read, patience, announces=True):
    """Gives a result for every case.

    `command(cases)` runs some of them. `read(line)` gives None, or a case's key with STARTED or a
    status. A program that does not announce each start must run its cases in the order given.
    """
    results = {}
    while pending := [case for case in cases if case.name not in results]:
        with Program(command(pending), patience) as program:
            results |= _follow(program, pending, read, announces)
    return [results[case.name] for case in cases]


def _follow(program, cases, read, announces):
    """Gives the results of one run of the program, by name. There is at least one."""
    names = {case.key: case.name for case in cases}
    results, running, fatal = {}, None, False
    output = deque(maxlen=_LINES_KEPT)

    def record(name, status):
        result = Result(name, status, program.lap(), "\n".join(output))
        # A case may be several of the program's tests, and a summary repeats their failures.
        repeats = name in results and results[name].bad and status is Status.FAILED
        if name not in results or (result.bad and not repeats):
            results[name] = result

    for line in program.lines():
        output.append(line[:500])
        fatal = fatal or bool(_FATAL.search(line))
        key, event = read(line) or (None, None)
        if key not in names:
            continue
        if running and (event == STARTED or names[key] != running):
            record(running, Status.FAILED)  # it never said how that one ended
        if event == STARTED:
            running = names[key]
            program.lap()
        else:
            record(names[key], event)
            if fatal and event is Status.FAILED:
                return results
            running, fatal = None, False
        output.clear()

    status, ending = program.end()
    output.append(ending)
    unfinished = [name for name in names.values() if name not in results]
    any_failed = any(result.bad for result in results.values())
    if running:  # even an exit with 0
        record(running, Status.HUNG if status is Status.HUNG else Status.CRASHED)
    elif status is Status.PASSED:  # it has no such tests for this card
        for name in unfinished:
            record(name, Status.SKIPPED)
    elif unfinished and not announces:
        record(unfinished[0], status)
    elif not results:  # it did not get as far as any case
        for name in unfinished:
            record(name, status)
    elif not any_failed:  # it died between cases, or on its way out
        record(list(results)[-1], status)
    return results
