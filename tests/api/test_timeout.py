"""A kernel that runs too long, or that is running at Ctrl-C or SIGTERM, is named."""

import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import rukh
from tests.api.kernels import code
from tests.checks.test_pytest_plugin import outcomes, run_pytest


@rukh.kernel
def churn(out):
    x = out[0]
    while x % 2 == 0:
        x = x * 3 + 2
    out[0] = x


LOOP_LINES = {
    number
    for number, line in enumerate(Path(__file__).read_text().splitlines(), 1)
    if line.strip() in ("while x % 2 == 0:", "x = x * 3 + 2")
}


@pytest.mark.parametrize(
    ("tier", "check"), [("1", None), ("2", None), ("auto", None), ("auto", "all")]
)
def test_a_loop_of_arithmetic_times_out(monkeypatch, tier, check):
    monkeypatch.setenv("RUKH_TIER", tier)
    with rukh.open("gfx90a", check=check, timeout=1) as gpu:
        out = gpu.zeros(1, np.uint32)
        churn.launch(groups=1, group_size=64, args=(out,))
        with pytest.raises(rukh.KernelTimeoutError, match="timeout: kernel churn has") as raised:
            out.numpy()
        error = raised.value
        place = re.search(rf"1 wave at pc {error.pc:#x}: \w+.*test_timeout.py:(\d+)\)", str(error))
        assert place and int(place[1]) in LOOP_LINES, error
        assert (error.kernel, error.workgroup, error.wave) == ("churn", (0, 0, 0), 0)
        with pytest.raises(rukh.KernelTimeoutError):
            gpu.synchronize()


def test_a_grid_of_short_workgroups_times_out():
    times_out = pytest.raises(rukh.KernelTimeoutError, match="kernel square")
    with times_out, rukh.open("gfx90a", timeout=0.5) as gpu:
        gpu.load(code())["square"].launch((1 << 28, 1 << 28), (8, 8))


def test_a_launch_that_waits_for_room_times_out():
    with rukh.open("gfx90a", timeout=0.2) as gpu:
        spin, flag = gpu.load(code())["spin"], gpu.zeros(1)
        with pytest.raises(rukh.KernelTimeoutError, match="kernel spin"):
            for _ in range(1000):
                spin.launch(1, 1, [flag])


def test_time_between_kernels_does_not_count():
    with rukh.open("gfx90a", timeout=2) as gpu:
        count, total = gpu.load(code())["count"], gpu.zeros(1, np.uint32)
        count.launch(1, 1, [total])
        time.sleep(2.2)
        count.launch(1, 1, [total])
        assert total.numpy() == 2


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "5", True])
def test_a_timeout_is_a_number_above_zero(timeout):
    with pytest.raises(rukh.RukhError, match="above zero"):
        rukh.open("gfx90a", timeout=timeout)


SIGNALLED = """
import os, sys, threading, time, rukh
gpu = rukh.open("gfx90a")
gpu.load(sys.argv[1])["spin"].launch(1, 1, [gpu.zeros(1)])

threading.Timer(1.5, os.kill, (os.getpid(), int(sys.argv[2]))).start()
gpu.synchronize() if sys.argv[3] == "waits" else time.sleep(60)
"""


@pytest.mark.parametrize(
    ("number", "does", "cause"),
    [
        (signal.SIGINT, "waits", "interrupted"),
        (signal.SIGINT, "sleeps", "interrupted"),
        (signal.SIGTERM, "waits", "terminated"),
    ],
)
def test_a_signal_names_the_running_kernel(tmp_path, number, does, cause):
    (tmp_path / "code").write_bytes(code())
    command = [sys.executable, "-c", SIGNALLED, tmp_path / "code", str(int(number)), does]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == -number
    assert done.stderr.count(f"{cause}: kernel spin has run for") == 1, done.stderr
    assert re.search(r"1 wave at pc 0x\w+: \w+", done.stderr)


HANDLED_IN_C = """
import faulthandler, os, sys, rukh

@rukh.kernel
def churn(x, rounds):
    for i in range(rounds):
        x[0] = x[0] * 3 + i

faulthandler.register(int(sys.argv[1]))
with rukh.open("gfx90a") as gpu:
    churn.launch(1, 1, (gpu.zeros(1, "i4"), 10_000_000))
os.kill(os.getpid(), int(sys.argv[1]))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_handler_that_c_code_installed_is_kept(tmp_path, number):
    (tmp_path / "program.py").write_text(HANDLED_IN_C)
    command = [sys.executable, tmp_path / "program.py", str(int(number))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0 and "most recent call first" in done.stderr, done.stderr


TESTS = """
import rukh

@rukh.kernel
def endless(out):
    x = out[0]
    while x % 2 == 0:
        x = x * 3 + 2
    out[0] = x

def test_endless(gpu):
    endless.launch(groups=1, group_size=1, args=(gpu.zeros(1, "u4"),))

def test_next(gpu):
    endless.launch(groups=1, group_size=1, args=(gpu.to_device([1]),))
"""


def test_in_pytest_only_the_test_that_times_out_fails(tmp_path):
    done = run_pytest(tmp_path, TESTS, "--gpu=gfx90a", "--gpu-timeout=2")
    assert outcomes(done, "FAILED") == {"endless[gfx90a]"}, done.stdout + done.stderr
    assert outcomes(done, "PASSED") == {"next[gfx90a]"}
    assert re.search(r"timeout: kernel endless .*\n.*1 wave at .*test_kernels.py:[78]", done.stdout)
