"""`python -m bench.compile [TARGET]` times a small reduction, from its source to a code object."""

import os
import sys
import tempfile
import time

import numpy as np

import rukh
from bench.suite import show
from rukh import lang
from rukh.lang import Const, Pointer, f32, i32

SIZE, GROUP = 1000, 256


@rukh.kernel(group_size=GROUP)
def scaled_sum(total: Pointer[f32], x: Pointer[f32], n: i32, scale: Const[int]):
    partial = lang.shared(f32, GROUP // lang.wave_size())
    value = 0
    for i in range(lang.global_id(), n, lang.global_size()):
        value += scale * x[i]
    for step in lang.unroll(lang.wave_size().bit_length() - 1):
        value += lang.shuffle_xor(value, 1 << step)
    partial[lang.thread_id() // lang.wave_size()] = value
    lang.barrier()
    if lang.thread_id() == 0:
        lang.atomic_add(total, sum(partial))


def main(target="gfx90a"):
    cases = {"the process's first kernel": 1, "another kernel": 2, "from the disk cache": 2}
    rows = []
    with rukh.open(target) as gpu, tempfile.TemporaryDirectory() as cache:
        os.environ["RUKH_CACHE_DIR"] = cache
        x = gpu.to_device(np.arange(SIZE, dtype=np.float32))
        for label, scale in cases.items():
            start = time.perf_counter()
            code = scaled_sum.compile(gpu.target, scale=scale)
            rows.append([label.capitalize(), f"{(time.perf_counter() - start) * 1e3:.0f}"])
            total = gpu.zeros(1, np.float32)
            gpu.load(code)["scaled_sum"].launch(2, GROUP, (total, x, SIZE))
            if total.numpy()[0] != scale * sum(range(SIZE)):
                sys.exit("the kernel's result is wrong")
    show(["Compiling", "Time, ms"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
