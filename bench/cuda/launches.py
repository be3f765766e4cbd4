"""Times an empty kernel: from C, through OpenCL under `rukh run`; and from Python.

The native side calls CUDA's driver, from the same language. Each figure is a median.
"""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import rukh
from bench.cuda.native import compile_cuda, load_cuda
from bench.cuda.timing import seconds
from bench.suite import show
from cuda.bindings import driver
from rukh.engine.cuda.driver import open_card
from tests.support.clients import rukh_run_command
from tests.support.toolchain import compile_opencl

CARD, TARGET = "mi300x", "gfx942"
RUNS, IN_A_ROW = 1001, 200
CUDA_SOURCE = 'extern "C" __global__ void empty() {}'


def from_c() -> list[list[float]]:
    """Microseconds for CUDA and for Rukh: alone, and in a row."""
    with tempfile.TemporaryDirectory() as folder:
        program, image = Path(folder, "launches"), Path(folder, "empty.cubin")
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-std=gnu11", "-O2", source, "-o", program], check=True)
        image.write_bytes(compile_cuda(CUDA_SOURCE, "sm_{}{}".format(*open_card().capability)))
        commands = [program, image], rukh_run_command(CARD, program, options=("--engine", "cuda"))
        return [[*map(float, subprocess.check_output(command).split())] for command in commands]


def from_python() -> list[list[float]]:
    card = open_card()
    function = card.call(driver.cuModuleGetFunction, load_cuda(CUDA_SOURCE), b"empty")
    stream = card.call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
    native = partial(driver.cuLaunchKernel, function, 1, 1, 1, 64, 1, 1, 0, stream, 0, 0)
    with rukh.open(CARD, engine="cuda") as gpu:
        kernel = gpu.load(compile_opencl("kernel void empty(void) {}", TARGET))["empty"]
        sides = [(native, partial(driver.cuStreamSynchronize, stream))]
        sides += [(partial(kernel.launch, 1, 64), gpu.synchronize)]
        counts = (1, RUNS), (IN_A_ROW, RUNS // 10)
        return [[1e6 * seconds(*side, *count) for count in counts] for side in sides]


def main() -> None:
    rows = []
    for language, (theirs, ours) in ("C", from_c()), ("Python", from_python()):
        titles = "A launch and a wait", f"Each of {IN_A_ROW} launches"
        for title, native, own in zip(titles, theirs, ours, strict=True):
            rows.append(
                [f"{title}, from {language}", *(f"{x:.1f}" for x in (native, own, own / native))]
            )
    show(["Empty kernel", "CUDA, µs", "Rukh, µs", "Ratio"], rows)
