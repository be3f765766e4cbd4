"""How a GPU ends: leaving `with`, closing, and being collected."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import rukh
from tests.api.kernels import code

ROUNDS = """
import gc, json, os, sys, threading, rukh

def resources():
    resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return {
        "kB": resident // 1024,
        "mappings": len(open("/proc/self/maps").readlines()),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": threading.active_count(),
    }

def use(number):
    gpu = rukh.open("gfx90a", check="all" if number % 4 == 3 else None)
    total = gpu.zeros(1, "u4")
    gpu.load(sys.argv[1])["count"].launch(1, 1, [total])
    assert total.numpy() == 1
    gpu.close()

def rounds(count):
    for number in range(count):
        use(number)
        gc.collect()
    return resources()

warm_up, measured = map(int, sys.argv[2:])
rounds(1)
gc.freeze()  # so that collecting does not look at every module again
print(json.dumps([rounds(warm_up), rounds(measured)]))
"""


def python_with_freed_memory_overwritten(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    environment = os.environ | {"MALLOC_PERTURB_": "85"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=1800)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize(
    ("warm_up", "rounds"), [(8, 16), pytest.param(100, 2000, marks=pytest.mark.conformance)]
)
def test_rounds_of_open_launch_close_and_collect_do_not_grow(tmp_path, warm_up, rounds):
    (tmp_path / "code").write_bytes(code())
    output = python_with_freed_memory_overwritten(ROUNDS, tmp_path / "code", warm_up, rounds)
    before, after = json.loads(output)
    print(before, after)
    assert (after["descriptors"], after["threads"]) == (before["descriptors"], before["threads"])
    assert after["mappings"] <= before["mappings"] + 12  # malloc's arenas, and cached stacks
    assert after["kB"] <= before["kB"] + 4096


def test_an_engine_and_its_space_may_be_freed_in_either_order():
    python_with_freed_memory_overwritten("""
from rukh.engine.cpu.engine import CpuEngine
from rukh.engine.cpu._native import ffi
from rukh.settings import Settings

for step in (1, -1):
    engine = CpuEngine(Settings(threads=2))
    space = engine.address_space()
    engine.close()
    for part in (engine, space)[::step]:
        ffi.release(part.native)
""")


def test_leaving_with_raises_a_fault():
    with pytest.raises(rukh.KernelError, match="kernel fill"), rukh.open("gfx90a") as gpu:
        gpu.load(code())["fill"].launch(1, 1, [None, 1])
    assert gpu.closed


def test_leaving_with_raises_the_findings_that_are_new():
    with (
        pytest.raises(rukh.KernelError, match="8-byte allocation") as raised,
        rukh.open("gfx90a", check="memory") as gpu,
    ):
        fill = gpu.load(code())["fill"]
        fill.launch(1, 2, [gpu.zeros(1, np.uint32), 1])
        with pytest.raises(rukh.KernelError, match="4-byte allocation"):
            gpu.synchronize()
        gpu.load(code())["fill"].launch(1, 3, [gpu.zeros(2, np.uint32), 1])
    assert len(raised.value.findings) == 1


def test_leaving_with_does_not_raise_a_failure_again():
    with rukh.open("gfx90a") as gpu:
        gpu.load(code())["fill"].launch(1, 1, [None, 1])
        with pytest.raises(rukh.KernelError):
            gpu.synchronize()
    assert gpu.closed


@pytest.mark.parametrize("kernel", ["spin", "count"])
def test_leaving_with_by_an_exception_neither_waits_nor_masks_it(kernel):
    with pytest.raises(ZeroDivisionError), rukh.open("gfx90a") as gpu:
        gpu.load(code())[kernel].launch(1, 1, [gpu.zeros(1) if kernel == "spin" else None])
        raise ZeroDivisionError
    assert gpu.closed


def test_closing_within_with_abandons_the_launches():
    with rukh.open("gfx90a") as gpu:
        gpu.load(code())["spin"].launch(1, 1, [gpu.zeros(1)])
        gpu.close()
    assert gpu.closed


@pytest.mark.parametrize("ending", ["pass", "with gpu: sys.exit(0)"])
def test_what_was_never_waited_for_is_printed_at_exit(ending):
    script = f"""
import sys, time, numpy as np, rukh
from tests.api.kernels import code
gpu = rukh.open("gfx90a", check="memory")
ended = []
gpu._injector.tracer.listen(ended.append)
out = gpu.zeros(2, np.uint32)
gpu.load(code())["fill"].launch(1, 64, [out, 1])
while not ended: time.sleep(0.01)
{ending}
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.count("8-byte allocation") == 1, done.stderr
