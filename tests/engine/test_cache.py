"""The disk cache saves time, and whatever state it is in, never changes a result."""

import os
import subprocess
import sys

import pytest

from tests.support.toolchain import compile_opencl

PROGRAM = """
import sys, numpy as np, rukh
with rukh.open("gfx90a") as gpu:
    out = gpu.zeros(64, np.uint32)
    gpu.load(sys.argv[1])["square"].launch(groups=(1,), group_size=(64,), args=(out,))
    print(out.numpy().sum())
"""
SUM_OF_SQUARES = str(sum(n * n for n in range(64)))


@pytest.fixture
def start(tmp_path):
    """Starts a process that runs a kernel, with the given folder as its cache."""
    source = """kernel void square(global uint *out) {
      uint i = __builtin_amdgcn_workitem_id_x(); out[i] = i * i; }"""
    path = tmp_path / "square.hsaco"
    path.write_bytes(compile_opencl(source, "gfx90a"))

    def start(cache):
        environment = os.environ | {"RUKH_CACHE_DIR": str(cache)}
        command = [sys.executable, "-c", PROGRAM, path]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    return start


def result(process):
    return process.communicate(timeout=120)[0].strip()


def entries(cache):
    return {path: path.stat().st_ino for path in cache.rglob("[0-9a-f]" * 32)}


def test_writers_can_race_and_what_they_leave_is_reused(start, tmp_path):
    cache = tmp_path / "cache"
    racers = [start(cache) for _ in range(3)]
    assert [result(racer) for racer in racers] == [SUM_OF_SQUARES] * 3
    written = entries(cache)
    assert written
    assert result(start(cache)) == SUM_OF_SQUARES
    assert entries(cache) == written


def test_corrupt_entries_are_replaced(start, tmp_path):
    cache = tmp_path / "cache"
    result(start(cache))
    good = {path: path.read_bytes() for path in sorted(entries(cache))}
    contents = list(good.values())
    for n, (path, data) in enumerate(good.items()):
        flipped = data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]
        path.write_bytes([b"", data[: len(data) // 2], flipped, contents[n - 1]][n % 4])
    assert result(start(cache)) == SUM_OF_SQUARES
    assert {path: path.read_bytes() for path in good} == good


def test_a_cache_that_cannot_be_written_is_done_without(start, tmp_path):
    (tmp_path / "file").touch()
    assert result(start(tmp_path / "file" / "cache")) == SUM_OF_SQUARES
