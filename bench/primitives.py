"""Wave instructions of rukh.prim against Debian's rocPRIM, on one virtual gfx90a.

From the repository's root: python -m bench.primitives
Both sides check their results. With one host thread no workgroup spins, so the counts repeat.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import rukh
from rukh import prim
from rukh.vgpu.probe import KernelRun
from tests.support.clients import build_hip, rukh_run

TARGET, KEYS, GOAL = "gfx90a", 4_000_000, 1.2
EXPECTED = {
    "reduce": lambda keys: keys.sum(dtype=keys.dtype),
    "inclusive_scan": lambda keys: keys.cumsum(dtype=keys.dtype),
    "radix_sort": np.sort,
}


def ours(name, keys):
    with rukh.open(TARGET) as gpu:
        activities = []
        gpu._probe.observe(activities.append)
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
    print(f"{KEYS:,} uint32 keys\n{'':16}{'rukh.prim':>12}{'rocPRIM':>12}{'ratio':>8}")
    worst = 0
    for name in EXPECTED:
        own, other = ours(name, keys), theirs(name, keys)
        print(f"{name:16}{own:>12,}{other:>12,}{own / other:>8.2f}")
        worst = max(worst, own / other)
    print(f"goal: at most {GOAL}: {'met' if worst <= GOAL else 'missed'}")


if __name__ == "__main__":
    main()
