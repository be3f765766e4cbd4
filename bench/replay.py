"""`python -m bench.replay` times a step back in dispatches of 100 million wave instructions.

One kernel for mi210 mixes words through LDS, in three shapes: `wide` rewrites 64 MiB, `long` has
few workgroups, and `single` has one. The debugger first runs to the end. The last three columns are
the longest from 20 random times.
"""

import random
import tempfile
import time
from contextlib import contextmanager

import numpy as np

import rukh
from bench.suite import show
from rukh import replay
from tests.support.toolchain import compile_hip

INSTRUCTIONS, GROUP, SAMPLES = 100_000_000, 256, 20
SHAPES = {"wide": 65536, "long": 24, "single": 1}  # workgroups
SOURCE = """#line 1 "mix.hip"
extern "C" __global__ void mix(unsigned *data, unsigned rounds) {
  __shared__ unsigned shared[2][256];
  unsigned own = __builtin_amdgcn_workitem_id_x();
  unsigned *word = data + __builtin_amdgcn_workgroup_id_x() * 256 + own;
  for (unsigned round = 0; round < rounds; round++) {
    shared[round & 1][own] = *word * 1664525 + round;
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
    *word = shared[round & 1][255 - own] + 1;
  }
}
"""


def expected(data, rounds):
    """Rounds are affine, so they are composed as numbers."""
    factor, addend = 1, 0
    for number in range(rounds):
        factor, addend = factor * 1664525 % 2**32, (addend * 1664525 + number + 1) % 2**32
    return (data[:, ::-1] if rounds % 2 else data) * np.uint32(factor) + np.uint32(addend)


@contextmanager
def timing(seconds):
    start = time.perf_counter()
    yield
    seconds.append(time.perf_counter() - start)


def launch(groups, rounds, seconds, **recording):
    data = np.random.default_rng(0).integers(0, 2**32, (groups, GROUP), np.uint32)
    with rukh.open("mi210", **recording) as gpu:
        kernel, on_device = (
            gpu.load(compile_hip(SOURCE, "gfx90a", "-g"))["mix"],
            gpu.to_device(data),
        )
        with timing(seconds):
            kernel.launch(groups, GROUP, (on_device, np.uint32(rounds)))
            gpu.synchronize()
        np.testing.assert_array_equal(on_device.numpy(), expected(data, rounds))
        return gpu.recordings()[-1] if recording else None


def rounds_for(groups, folder):
    """The fewest that make enough instructions."""
    paths = [launch(1, rounds, [], record="mix", record_to=folder) for rounds in (8, 16)]
    eight, sixteen = (replay.load(path).description.ending.instructions for path in paths)
    return -(-8 * (INSTRUCTIONS // groups + 1 - eight) // (sixteen - eight)) + 8


def measure(name, groups, folder):
    rounds, whole, (steps, lines, writes) = rounds_for(groups, folder), [], ([], [], [])
    launch(groups, rounds, whole)
    with replay.Debugger(launch(groups, rounds, whole, record="mix", record_to=folder)) as debugger:
        with timing(whole):
            debugger.run()
        total = debugger.time
        assert total >= INSTRUCTIONS and not debugger.differences
        for when in random.Random(0).sample(range(total), SAMPLES):
            here = debugger.go_to(when)
            with timing(steps):
                before = debugger.step(-1)
                debugger.register("v1")
            assert before == here or debugger.step() == here  # unless it is the wave's first
            with timing(lines):
                debugger.step_line(-1)
                debugger.register("v1")
            with timing(writes):
                debugger.last_write((debugger.inputs() or ["exec"])[0])
                debugger.register("v1")
    longest = (f"{max(each):.2f}" for each in (steps, lines, writes))
    return [f"`{name}`", f"{total:,}", *(f"{each:.2f}" for each in whole), *longest]


def main():
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(name, groups, folder) for name, groups in SHAPES.items()]
    heads = "Shape", "Instructions", "Unrecorded, s", "Recorded, s", "First run, s"
    show([*heads, "Step back, s", "Line back, s", "Last write, s"], rows)


if __name__ == "__main__":
    main()
