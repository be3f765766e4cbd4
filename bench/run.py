"""`python -m bench.run [ROCM GPU]` measures a HIP 5.2.3 program on stock ROCr and a mi210. Times
are medians, but for the first, which is the best of four.
"""

import sys
import time
from pathlib import Path

from bench.suite import show
from rukh.vgpu.machine.profile import parse_gpus
from tests.support.clients import build_hip, run_cases


def main(rocm="5.2.3", gpu="mi210"):
    program = build_hip(Path(__file__).with_suffix(".hip"), rocm, parse_gpus(gpu)[0].target.name)

    def seconds_for_vector_add():
        start = time.perf_counter()
        run_cases(gpu, program, "vector_add")
        return time.perf_counter() - start

    whole = min(seconds_for_vector_add() for _ in range(4))  # the first ones warm the cache
    lines = run_cases(gpu, program, "latency", "copies", "idle", "growth")
    found = {name: float(value) for name, value in map(str.split, lines)}

    def copies(direction):
        return f"{found[direction] / 1e9:.2f} GB/s, {found[direction] / found['bare']:.0%} of bare"

    results = {
        "Vector add, whole command": f"{whole:.2f} s",
        "Empty launch and wait": f"{found['launch'] * 1e6:.0f} µs",
        "4-byte copy to the host": f"{found['small_copy'] * 1e6:.0f} µs",
        "A bare `process_vm_readv` into touched pages": f"{found['bare'] / 1e9:.2f} GB/s",
        "256 MiB pageable copy to the GPU": copies("up"),
        "256 MiB pageable copy to the host": copies("down"),
        "Idle machine and program": f"{found['idle']:.2%} of a core",
        "Growth over 100,000 launches and 10,000 allocations": (
            f"{found['bytes'] / 1024:+.0f} KiB, {found['descriptors']:+.0f} descriptors"
        ),
    }
    show(["What", "Result"], results.items())


if __name__ == "__main__":
    main(*sys.argv[1:])
