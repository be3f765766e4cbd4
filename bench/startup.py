"""`python -m bench.startup` measures what it costs to begin. The new kernel has never been seen,
but its handlers are cached.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.suite import best_seconds, show
from tests.support.toolchain import compile_opencl, disassemble

TARGET, STEPS = "gfx90a", 700
RESIDENT = """
import time, rukh
from pathlib import Path
def resident(): return int(Path("/proc/self/statm").read_text().split()[1]) * 4096
before, start = resident(), time.perf_counter()
gpu = rukh.open("mi300x")
print(resident() - before, time.perf_counter() - start)
"""
FIRST_RESULT = """
import sys, time, numpy as np, rukh
gpu = rukh.open(sys.argv[1])
start = time.perf_counter()
x = gpu.to_device(np.arange(256, dtype=np.uint32))
gpu.load(sys.argv[2])["chain"].launch(1, 256, (x,))
result = x.numpy()
print(time.perf_counter() - start, *result)
"""


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def chain(seed, steps=STEPS):
    """The source of a long kernel that no other seed gives, and its result."""
    chance = random.Random(seed)
    values = [np.arange(256, dtype=np.uint32) + np.uint32(n) for n in range(8)]
    lines = []
    for _ in range(steps):
        to, other = chance.sample(range(8), 2)
        shift, number = chance.randrange(1, 31), chance.getrandbits(32) | 1
        forms = (
            f"(a ^ b >> {shift}) * {number}",
            f"a + (b << {shift}) + {number}",
            f"a - (b & {number})",
        )
        step = chance.choice(forms)
        values[to] = eval(step, {"a": values[to], "b": values[other]})
        lines.append(f"a = v[{to}], b = v[{other}], v[{to}] = {step};")
    source = f"""kernel void chain(global uint *x) {{
      uint i = __builtin_amdgcn_workitem_id_x(), a, b, v[8];
      for (int n = 0; n < 8; n++) v[n] = x[i] + n;
      {" ".join(lines)}
      x[i] = v[0] ^ v[1] ^ v[2] ^ v[3] ^ v[4] ^ v[5] ^ v[6] ^ v[7];
    }}"""
    return source, np.bitwise_xor.reduce(values).tolist()


def new_kernel(folder, seed):
    source, expected = chain(seed)
    code, path = compile_opencl(source, TARGET), Path(folder, "chain.hsaco")
    path.write_bytes(code)
    seconds, *result = python("-c", FIRST_RESULT, TARGET, path, RUKH_CACHE_DIR=folder).split()
    assert list(map(int, result)) == expected
    listing = list(disassemble(code).values())
    return float(seconds), listing.index("s_endpgm") + 1


def launch_seconds():
    import rukh

    with rukh.open(TARGET) as gpu:
        kernel = gpu.load(compile_opencl("kernel void nothing() {}", TARGET))["nothing"]

        def launch():
            kernel.launch(1, 64, ())
            gpu.synchronize()

        return statistics.median(best_seconds(launch, runs=1) for _ in range(5000))


def main():
    timed_import = (
        "import time; t = time.perf_counter(); import rukh; print(time.perf_counter() - t)"
    )
    rows = [["`import rukh`", f"{min(float(python('-c', timed_import)) for _ in range(3)):.3f} s"]]
    resident, seconds = map(float, python("-c", RESIDENT).split())
    opening = "A process's first `rukh.open`, of a mi300x, which loads NumPy and LLVM"
    rows.append([opening, f"{seconds:.2f} s, {resident / 1e6:.0f} MB"])
    with tempfile.TemporaryDirectory() as cache:
        for state in ("an empty", "a warm"):
            start = time.perf_counter()
            python("-m", "rukh", "demo", RUKH_CACHE_DIR=cache)
            rows.append([f"`rukh demo` with {state} cache", f"{time.perf_counter() - start:.2f} s"])
        runs = [new_kernel(cache, seed) for seed in range(8)][3:]  # the first ones make handlers
    seconds, length = (statistics.median(column) for column in zip(*runs, strict=True))
    rows.append(
        [f"Loading and running a new kernel of {length:,} instructions", f"{seconds:.3f} s"]
    )
    rows.append(
        ["An empty launch and wait from Python, median", f"{launch_seconds() * 1e6:.0f} µs"]
    )
    show(["What", "Result"], rows)


if __name__ == "__main__":
    main()
