import re
import subprocess
import sys

import pytest

TESTS = """
import numpy as np, pytest, rukh
from rukh import lang

@rukh.kernel
def fill(out):
    out[lang.global_id()] = 1

def test_fits(gpu):
    fill.launch(groups=1, group_size=64, args=(gpu.empty(64, np.int32),))

def test_overruns(gpu):
    fill.launch(groups=1, group_size=64, args=(gpu.empty(63, np.int32),))

def test_expects_a_fault(gpu):
    fill.launch(groups=1024, group_size=64, args=(gpu.empty(1, np.int32),))
    with pytest.raises(rukh.KernelError):
        gpu.synchronize()

@pytest.mark.needs_gpu(wave_size=64)
def test_wide(gpu):
    assert gpu.target == "gfx942"

@pytest.mark.needs_gpu("gfx11*", "MI50")
def test_named(gpu):
    assert gpu.target == "gfx1100"

@pytest.mark.needs_gpu(vram=100 * 2**30)
def test_big(gpu_name):
    assert gpu_name == "mi300x"

@pytest.mark.parametrize("gpu_name", ["gfx90a"])
def test_own_choice(gpu):
    assert gpu.target == "gfx90a"
"""


def run_pytest(folder, tests, *options):
    (folder / "test_kernels.py").write_text(tests)
    command = [sys.executable, "-m", "pytest", "-rA", "-p", "no:cacheprovider", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def outcomes(done, kind):
    return set(re.findall(rf"^{kind} test_kernels.py::test_(\S+)", done.stdout, re.MULTILINE))


def test_each_test_runs_on_each_gpu_that_suits_it_and_fails_on_a_finding(tmp_path):
    done = run_pytest(tmp_path, TESTS, "--gpu", "mi300x,gfx1100", "--gpu-check", "all", "-n", "2")
    both = ("mi300x", "gfx1100")
    assert outcomes(done, "FAILED") == {f"overruns[{name}]" for name in both}, done.stdout
    assert outcomes(done, "PASSED") == {
        *(f"{test}[{name}]" for test in ("fits", "expects_a_fault") for name in both),
        *("wide[mi300x]", "named[gfx1100]", "big[mi300x]", "own_choice[gfx90a]"),
    }
    assert "0 bytes past the end of a 252-byte allocation" in done.stdout
    assert "test_kernels.py:7)" in done.stdout
    assert "needs waves of 64" in done.stdout
    assert "device.py" not in done.stdout


@pytest.mark.parametrize(
    ("option", "message"), [("--gpu=gfx9420", "gfx942"), ("--gpu-check=leaks", "no check 'leaks'")]
)
def test_a_bad_option_is_a_usage_error(tmp_path, option, message):
    done = run_pytest(tmp_path, TESTS, option)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert message in done.stderr


def test_a_mistyped_need_is_named(tmp_path):
    done = run_pytest(tmp_path, TESTS.replace("wave_size=", "wavesize="))
    assert "test_wide: needs_gpu takes wave_size, lds, vram, not wavesize" in done.stdout


@pytest.mark.parametrize(("pattern", "count"), [("fil", 1), ("fi*", 0)])
def test_a_pattern_that_matches_in_no_test_is_named(tmp_path, pattern, count):
    options = "-k", "fits or wide", "--gpu-check", "memory", "--gpu-check-kernels", pattern
    done = run_pytest(tmp_path, TESTS, *options, "-n", "1")
    assert done.returncode == 0
    assert done.stdout.count(f"rukh: --gpu-check-kernels '{pattern}' matched no kernel") == count
