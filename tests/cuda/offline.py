"""Translates kernels to PTX and assembles it, on a machine with no NVIDIA GPU."""

import tempfile
from contextlib import closing
from importlib.metadata import files
from pathlib import Path

import numpy as np

from rukh.codeobj.code_object import CodeObject
from rukh.codeobj.descriptor import KernelDescriptor
from rukh.engine.cpu.engine import CpuEngine
from rukh.engine.cuda.ptx import to_ptx
from rukh.engine.cuda.translation import Variant
from rukh.engine.cuda.translator import Translator
from rukh.memory.space import Permission
from rukh.settings import Settings
from rukh.targets import TARGETS
from tests.support.toolchain import run_tool

BASE = 0x7F12_3400_0000


def translated(kernel, shape=(256, 1, 1)):
    private_bytes = KernelDescriptor.parse(kernel.descriptor).private_segment_fixed_size
    variant = Variant.of(shape, kernel.wave_size, kernel.fixed_lds, private_bytes)
    translation, text = kernel.translate(variant)
    return to_ptx(text, kernel.wave_size, translation.local_bytes)


def ptx_of(code_object, target, names=(), shape=(256, 1, 1)):
    """By the kernel's name."""
    code = CodeObject(code_object)
    image = np.zeros(code.memory_bytes + 4096, np.uint8)
    for segment in code.segments:
        image[segment.address :][: len(segment.data)] = np.frombuffer(segment.data, np.uint8)
    found = {}
    with (
        closing(CpuEngine(Settings(threads=1))) as engine,
        closing(engine.address_space()) as space,
    ):
        space.map(BASE, image.size, image.ctypes.data, Permission.READ | Permission.EXECUTE)
        for name in names or code.kernel_names:
            address = BASE + code.symbols[code.kernel(name).symbol].value
            kernel = Translator(
                space, TARGETS[target], address, space.read(address, 64), engine.notices
            )
            found[name] = translated(kernel, shape)
    return found


def assemble_ptx(ptx, architecture="sm_90", *options):
    """What ptxas makes of it."""
    ptxas = next(file for file in files("nvidia-cuda-nvcc") if file.name == "ptxas").locate()
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx)
        run_tool(ptxas, "--warning-as-error", "-arch", architecture, *options, source, "-o", output)
        return output.read_bytes()
