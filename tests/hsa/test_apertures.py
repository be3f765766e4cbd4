"""Before gfx9, code reads the bases of generic pointers from memory that the runtime fills in: the
queue in code objects of version 4, and the hidden arguments from version 5."""

import numpy as np
import pytest

import rukh
from tests.support.toolchain import compile_hip, disassemble

SOURCE = """
__device__ __attribute__((%s)) int sum(int n) {
  __shared__ int in_lds;
  int own = n, *volatile pointers[] = {&in_lds, &own};
  *pointers[0] = 200;
  return *pointers[0] + *pointers[1];
}
extern "C" __global__ void k(int *out) { *out = sum(*out); }
"""


def run(gpu, code):
    out = gpu.to_device(np.int32([7]))
    gpu.load(code)["k"].launch(1, 1, [out])
    return out.numpy()[0]


@pytest.mark.parametrize(
    "target", [pytest.param("gfx700", marks=pytest.mark.conformance), "gfx803"]
)
@pytest.mark.parametrize(("version", "inlining"), [(4, "noinline"), (5, "always_inline")])
def test_generic_pointers(open_gpu, target, version, inlining):
    code = compile_hip(SOURCE % inlining, target, f"-mcode-object-version={version}")
    assert run(open_gpu(target), code) == 207


@pytest.mark.conformance
def test_llvm_leaves_out_the_address_of_a_called_function_s_hidden_arguments(open_gpu):
    """Once this fails, `has_generic_space` can include gfx7 and gfx8."""
    code = compile_hip(SOURCE % "noinline", "gfx803", "-mcode-object-version=5")
    with pytest.raises(rukh.KernelError) as caught:
        run(open_gpu("gfx803"), code)
    # These are the offsets of `hidden_private_base` and `hidden_shared_base`.
    assert caught.value.address in (0xC0, 0xC4)
    assert any(
        text.startswith("s_mov_b64") and text.endswith(f", {caught.value.address:#x}")
        for text in disassemble(code).values()
    )
