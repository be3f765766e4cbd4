"""Under a `ulimit` or an awkward TMPDIR, Rukh works or names the cause in one line."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from rukh.vgpu.resources.free_ranges import FreeRanges
from tests.support.clients import build_hip, rukh_run, rukh_run_command


@pytest.fixture(scope="module")
def program():
    source = Path(__file__).parents[1] / "checks" / "program.hip"
    return build_hip(source, "5.2.3", "gfx90a", "-gline-tables-only"), "none"


def limited(option, amount, *command):
    """`amount` is in bytes, or in descriptors. NumPy's threads would use up addresses."""
    command = ["prlimit", f"--{option}={amount}", *map(str, command)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "RUKH_THREADS": "2"}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)


ARRAYS = """
import numpy as np, rukh

@rukh.kernel
def mark(array, last, seen):
    seen[0] |= array[0] | array[last]
    array[0] = array[last] = 255

with rukh.open("gfx90a") as gpu:
    kept = []
    for size in [64 << 20] * 20 + [30 << 20] * 40 + [600 << 20, 700 << 20]:
        array = gpu.zeros(size, np.uint8)
        kept.append(gpu.zeros(1, np.uint8))
        mark.launch(groups=1, group_size=1, args=(array, size - 1, kept[-1]))
        del array
        assert kept[-1].numpy() == 0, "new memory is not zero"
    try:
        gpu.zeros(1 << 30, np.uint8)
    except rukh.RukhError as error:
        print(error)
"""


def test_a_limit_on_files_counts_only_the_memory_that_is_in_use(tmp_path):
    (tmp_path / "arrays.py").write_text(ARRAYS)
    done = limited("fsize", 1 << 30, sys.executable, tmp_path / "arrays.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert "`ulimit -f` allows a file only 1,073,741,824 bytes" in done.stdout


@pytest.mark.parametrize("may_reuse", [True, False])
def test_free_ranges_agree_with_a_map_of_every_offset(may_reuse):
    chance, ranges, live = random.Random(1), FreeRanges(0, 300), []
    is_taken = bytearray(300)
    for _ in range(2000):
        if live and chance.random() < 0.45:
            offset, size = live.pop(chance.randrange(len(live)))
            ranges.give_back(offset, size)
            if may_reuse:
                is_taken[offset : offset + size] = bytes(size)
            continue
        size = chance.randint(1, 20)
        expected = is_taken.find(bytes(size))
        assert ranges.take(size, may_reuse) == (expected if expected >= 0 else None)
        if expected >= 0:
            is_taken[expected : expected + size] = b"\1" * size
            live.append((expected, size))


@pytest.mark.parametrize(
    ("option", "amount", "name"),
    [
        ("nofile", 6, "ulimit -n"),
        ("nofile", 8, "ulimit -n"),
        ("as", 200 << 20, "ulimit -v"),
        ("as", 2 << 30, "ulimit -v"),
        ("fsize", 1 << 20, "ulimit -f"),
    ],
)
def test_a_limit_that_stops_a_program_is_named(program, option, amount, name):
    done = limited(option, amount, *rukh_run_command("gfx90a", *program))
    assert done.returncode and name in done.stderr and "Traceback" not in done.stderr, done.stderr


@pytest.mark.parametrize("megabytes", [250, 500])
def test_a_limit_on_addresses_is_named_in_python(megabytes):
    script = "import rukh\ntry: rukh.open('mi300x').zeros(1 << 27)\n"
    script += "except rukh.RukhError as error: print(error)"
    done = limited("as", megabytes << 20, sys.executable, "-c", script)
    assert (done.returncode, done.stderr) == (0, "") and "ulimit -v" in done.stdout


@pytest.mark.parametrize("name", ["a b", "a:b"])
def test_tmpdir_and_a_runtime_may_have_separators_in_their_names(tmp_path, program, name):
    folder = tmp_path / name
    folder.mkdir()
    (system,) = Path("/usr/lib").glob("*/libhsa-runtime64.so.1")
    (folder / system.name).symlink_to(system)
    done = rukh_run("gfx90a", *program, options=["--runtime", str(folder)], TMPDIR=str(folder))
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")


FULL_DISK = """
import errno, os, pathlib
from rukh.cli import main

def write_bytes(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

pathlib.Path.write_bytes = write_bytes
main(["run", "--gpu", "gfx90a", "true"])
"""


def test_a_full_tmpdir_is_named(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", FULL_DISK]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and f"{tmp_path}: No space left on device" in line
    assert not list(tmp_path.iterdir())
