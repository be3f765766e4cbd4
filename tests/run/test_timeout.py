"""`rukh run` names a kernel that runs too long, or that is running when a signal ends the run."""

import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.clients import build_hip, build_opencl, rukh_run, rukh_run_command

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="module")
def program():
    return build_hip(PROGRAMS / "endless.hip", "5.2.3", "gfx90a", "-gline-tables-only")


def assert_names_it(cause, text):
    assert len(re.findall(rf"rukh: {cause}: kernel endless\(int volatile\*\) has run", text)) == 1
    assert re.search(r"(?m)^  2 waves at pc 0x\w+: s_barrier  \(.*endless.hip:12\)$", text), text
    assert re.search(r"(?m)^  1 wave at pc 0x\w+: \w+.*endless.hip:11\)$", text), text


@pytest.mark.parametrize("option", ["--runtime=stock", "--runtime=rukh", "--check=all"])
def test_a_timeout_names_the_kernel_and_fails_the_run(program, option):
    done = rukh_run("gfx90a", program, "endless", options=["--timeout=2", option])
    assert done.returncode == 124, done.stderr
    assert_names_it("timeout", done.stderr)


def test_a_timeout_ends_a_script_that_ignores_sigterm_and_its_children(program):
    script = f"trap '' TERM; {program} endless; exit 0"
    done = rukh_run("gfx90a", "sh", "-c", script, options=["--timeout=1"])
    assert done.returncode == 124 and "timeout: kernel endless" in done.stderr


def test_the_limit_is_on_each_kernel_and_not_on_the_run(program):
    done = rukh_run("gfx90a", program, "brief", options=["--timeout=2.5"])
    assert (done.returncode, done.stderr) == (0, "")


def test_a_timeout_names_an_opencl_kernel():
    done = rukh_run("gfx90a", build_opencl(PROGRAMS / "endless.c"), options=["--timeout=2"])
    assert done.returncode == 124 and "timeout: kernel endless has run" in done.stderr
    assert re.search(r"1 wave at pc 0x\w+: \w+.*<source>:2", done.stderr), done.stderr


@pytest.mark.parametrize("seconds", ["0", "-1", "nan"])
def test_a_timeout_is_above_zero(seconds):
    done = rukh_run("gfx90a", "echo", "ran", options=[f"--timeout={seconds}"])
    assert (done.returncode, done.stdout) == (1, "") and "above zero" in done.stderr


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "terminated")]
)
def test_ctrl_c_and_sigterm_name_the_running_kernel(program, number, cause):
    terminal, device = pty.openpty()
    command = ["setsid", "--ctty", *rukh_run_command("gfx90a", program, "endless")]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, stdin=device, text=True, **pipes) as running:
        assert running.stdout.readline() == "running\n"
        if number == signal.SIGINT:
            os.write(terminal, b"\x03")
        else:
            running.terminate()
        _, errors = running.communicate(timeout=60)
    os.close(terminal)
    os.close(device)
    assert running.returncode == -number
    assert errors.count(f"rukh: {cause}: kernel endless(int volatile*) has run") == 1, errors
    assert re.search(r"(?m)^  \d waves? at pc 0x\w+: \w+.*endless.hip:\d+\)$", errors), errors
