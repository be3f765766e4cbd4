"""`python -m bench.primitives` counts the wave instructions executed for 4 million `uint32` keys on
a gfx90a, against Debian's rocPRIM 5.3, whose radix sort is older than onesweep. With one host
thread no workgroup spins, so the counts repeat. They are not times on a card.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import rukh
from bench.suite import show
from rukh import prim
from rukh.vgpu.resources.tracer import KernelRun
from tests.support.clients import build_hip, rukh_run

TARGET, KEYS = "gfx90a", 4_000_000
EXPECTED = {
    "reduce": lambda keys: keys.sum(dtype=keys.dtype),
    "inclusive_scan": lambda keys: keys.cumsum(dtype=keys.dtype),
    "radix_sort": np.sort,
}


def ours(name, keys):
    with rukh.open(TARGET) as gpu:
        activities = []
        gpu._injector.tracer.listen(activities.append)
        if not np.array_equal(getattr(prim, name)(gpu.to_device(keys)), EXPECTED[name](keys)):
            sys.exit(f"our {name} is wrong")
    return sum(run.instructions for run in activities if isinstance(run, KernelRun))


def theirs(name, keys):
    program = build_hip(Path(__file__).with_suffix(".hip"), "5.2.3", TARGET)
    with tempfile.NamedTemporaryFile() as file:
        keys.tofile(file.name)
        done = rukh_run(TARGET, program, name, file.name, options=["--stats"])
    if done.returncode:
        sys.exit(f"rocPRIM's {name} failed\n{done.stderr}")
    counts = re.findall(r"^ *[\d,]+ +([\d,]+) +[\d,.]+ .*rocprim", done.stderr, re.MULTILINE)
    return sum(int(count.replace(",", "")) for count in counts)


def main():
    os.environ["RUKH_THREADS"] = "1"
    keys = np.random.default_rng(0).integers(0, 1 << 32, KEYS, np.uint32)
    counts = {name: (ours(name, keys), theirs(name, keys)) for name in EXPECTED}
    rows = [[f"`{name}`", f"{a:,}", f"{b:,}", f"{a / b:.2f}"] for name, (a, b) in counts.items()]
    show(["Primitive", "`rukh.prim`", "rocPRIM", "Ratio"], rows)


if __name__ == "__main__":
    main()
