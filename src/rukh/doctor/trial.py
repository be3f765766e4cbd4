"""Runs one of the doctor's programs under `rukh run`."""

import signal
import subprocess
import sys

_PATIENCE_SECONDS = 120
_SHOWN_LINES = 4


def failure_of_trial(gpus: str, program: str, *arguments: str) -> str:
    """What went wrong, in a few lines, or "". `program` is a module of `doctor.programs`."""
    python = sys.executable, "-P", "-m"
    command = [*python, "rukh", "run", "--gpu", gpus, "--"]
    command += [*python, f"rukh.doctor.programs.{program}", *arguments]
    try:
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        ) as run:
            try:
                said, _ = run.communicate(timeout=_PATIENCE_SECONDS)
            except subprocess.TimeoutExpired:
                run.kill()  # which ends the program too
                return f"it did not end within {_PATIENCE_SECONDS} s"
    except OSError as error:
        return f"cannot start it: {error}"
    if not run.returncode:
        return ""
    lines = [line for line in said.splitlines() if line.strip()][-_SHOWN_LINES:]
    if run.returncode < 0:
        lines.append(f"it was killed by {signal.Signals(-run.returncode).name}")
    return "\n".join(lines) or f"it exited with status {run.returncode}"
