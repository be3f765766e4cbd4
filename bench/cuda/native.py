"""Builds CUDA C++ with NVRTC, with its default options."""

from typing import Any

from cuda.bindings import driver, nvrtc
from rukh.engine.cuda.driver import open_card


def compile_cuda(source: str, architecture: str) -> bytes:
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    options = [
        f"--gpu-architecture={architecture}".encode(),
        b"--device-as-default-execution-space",
    ]
    if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
        nvrtc.nvrtcGetProgramLog(program, log := bytes(nvrtc.nvrtcGetProgramLogSize(program)[1]))
        raise RuntimeError(log.decode())
    nvrtc.nvrtcGetCUBIN(program, image := bytes(nvrtc.nvrtcGetCUBINSize(program)[1]))
    return image


def load_cuda(source: str) -> Any:
    """A module on the card."""
    card = open_card()
    image = compile_cuda(source, "sm_{}{}".format(*card.capability))
    return card.call(driver.cuModuleLoadData, image)
