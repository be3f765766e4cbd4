"""Runs a suite of OpenCL C kernels on a virtual GPU and on an OpenCL platform."""

import re
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rukh.engine.cpu.compiler import wait_until_idle
from tests.support.toolchain import compile_opencl

GROUP = 256
DEFAULT_FILES = [Path(__file__).with_name("kernels.cl")]
_CASE = re.compile(r"// case: items=(\d+) elements=(\d+) n=(\d+)\nKERNEL\((\w+), (\w+)\)")
_DTYPES = {"float": np.float32, "double": np.float64, "uint": np.uint32}


class Case(NamedTuple):
    name: str
    items: int
    elements: int
    n: int
    dtype: type

    def arrays(self):
        chance, shape = np.random.default_rng(0), (2, self.elements)
        if self.dtype is np.uint32:
            inputs = chance.integers(0, 2**32, shape, np.uint32)
        else:
            inputs = chance.random(shape, self.dtype)
        return [np.zeros(self.elements, self.dtype), *inputs]

    def shrunk(self, factor):
        return self._replace(items=max(self.items // GROUP // factor, 1) * GROUP)

    def check(self, got, expected):
        np.testing.assert_allclose(got, expected, rtol=0 if self.dtype is np.uint32 else 1e-3)


def best_seconds(action, runs=7, clock=time.perf_counter):
    times = []
    for _ in range(runs):
        start = clock()
        action()
        times.append(clock() - start)
    return min(times)


def warm_up(action):
    """Repeats it until two runs in a row have left Rukh's compiler with nothing to do."""
    quiet = 0
    while quiet < 2:
        action()
        quiet = 0 if wait_until_idle() else quiet + 1


def show(heads, rows):
    """Prints a table in Markdown, with all but the first column to the right."""
    cells = [[str(cell) for cell in row] for row in (heads, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    for first, *others in cells:
        print("|", " | ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]), "|")


def debian_library(name):
    files = subprocess.check_output(["dpkg", "--listfiles", f"lib{name}0"], text=True).split()
    return next(file for file in files if f"/lib{name}.so." in file)


class Suite:
    def __init__(self, files=(), clock=time.perf_counter):
        """The files are joined in order."""
        self.clock = clock
        self.source = "".join(Path(file).read_text() for file in files or DEFAULT_FILES)
        self.cases = [
            Case(name, int(items), int(elements), int(n), _DTYPES[kind])
            for items, elements, n, name, kind in _CASE.findall(self.source)
        ]

    def on_rukh(self, gpu, is_warm=False):
        """A function that gives a case's best time and its result."""
        module = gpu.load(compile_opencl(self.source, gpu.target, "-O3", "-w"))

        def run(case, runs=7):
            arrays = [gpu.to_device(array) for array in case.arrays()]

            def launch():
                module[case.name].launch(case.items // GROUP, GROUP, (*arrays, np.uint32(case.n)))
                gpu.synchronize()

            if is_warm:
                warm_up(launch)
                arrays[0] = gpu.to_device(np.zeros(case.elements, case.dtype))  # some add to it
            return best_seconds(launch, runs, self.clock), arrays[0].numpy()

        return run

    def on_opencl(self, platform_name):
        import pyopencl as cl

        platform = next(each for each in cl.get_platforms() if platform_name in each.name)
        queue = cl.CommandQueue(cl.Context(platform.get_devices()[:1]))
        program = cl.Program(queue.context, self.source).build()

        def run(case, runs=7):
            arrays, kernel = case.arrays(), cl.Kernel(program, case.name)
            flags = cl.mem_flags.COPY_HOST_PTR
            arguments = [cl.Buffer(queue.context, flags, hostbuf=array) for array in arrays]
            arguments.append(np.uint32(case.n))
            seconds = best_seconds(
                lambda: kernel(queue, (case.items,), (GROUP,), *arguments).wait(), runs, self.clock
            )
            cl.enqueue_copy(queue, arrays[0], arguments[0])
            return seconds, arrays[0]

        return run
