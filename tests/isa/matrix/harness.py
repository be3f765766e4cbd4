"""Runs assembly on one wave, from given registers, and returns what they hold afterwards."""

import numpy as np

from tests.support.toolchain import assemble_kernel

REGISTERS = 84


def run(gpu, wave_size, cases, **directives):
    """Each case is its text, and words by register and lane. Those that it lacks are zero."""
    images = np.zeros((len(cases), wave_size, REGISTERS), np.uint32)
    wait = "s_waitcnt vmcnt(0) lgkmcnt(0)"
    lines = ["s_load_dwordx2 s[8:9], s[0:1], 0", f"v_mul_u32_u24 v90, {4 * REGISTERS}, v0", wait]
    quads = [(f"v[{n}:{n + 3}]", f"s[8:9] offset:{4 * n}") for n in range(0, REGISTERS, 4)]
    for image, (text, registers) in zip(images, cases, strict=True):
        image[:, : len(registers)] = np.transpose(registers)
        lines += [f"global_load_dwordx4 {quad}, v90, {place}" for quad, place in quads]
        lines += [wait, text, "s_nop 15"]
        lines += [f"global_store_dwordx4 v90, {quad}, {place}" for quad, place in quads]
        lines.append(f"v_add_u32 v90, {image.nbytes}, v90")
    code = assemble_kernel(
        "\n".join(lines), gpu.target, wave_size=wave_size, vgprs=96, agprs=96, **directives
    )
    memory = gpu.to_device(images)
    gpu.load(code)["test"].launch(groups=1, group_size=wave_size, args=[memory])
    return memory.numpy().transpose(0, 2, 1)
