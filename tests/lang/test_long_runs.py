"""A process that goes on compiling can fork at any time, and does not grow."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


def long(*values):
    return pytest.param(*values, marks=pytest.mark.conformance)


@pytest.fixture
def run(tmp_path):
    """Runs a function of long_runs.py in a new process, with an empty cache."""

    def run(*arguments):
        command = [sys.executable, Path(__file__).with_name("long_runs.py"), *map(str, arguments)]
        environment = os.environ | {"RUKH_CACHE_DIR": str(tmp_path), "RUKH_THREADS": "2"}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert (done.returncode, done.stderr) == (0, "")
        print(done.stdout)
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize(("warm_up", "count"), [(2, 3), long(100, 200)])
def test_forks_during_compilation_neither_crash_hang_nor_grow(run, warm_up, count):
    before, after = run("forks", warm_up, count)
    assert after["files"] == before["files"]
    assert after["kB"] - before["kB"] < 4000


@pytest.mark.parametrize(
    "work", ["fork_while_compiling", "fork_with_locks_held", "fork_while_numpy_imports"]
)
def test_the_child_of_a_fork_finds_no_lock_held(run, work):
    assert run(work) is None


@pytest.mark.parametrize(
    ("work", "warm_up", "count"),
    [
        ("compilations", 20, 80),
        ("opencl_builds", 20, 80),
        long("compilations", 100, 1200),
        long("launches", 400, 1200),
    ],
)
def test_compiling_leaves_memory_flat(run, work, warm_up, count):
    before, after = run(work, warm_up, count)
    assert after["kB"] - before["kB"] < 1000 + 3 * count
