"""Calls that regions inline, and big regions that are extended instead of compiled again."""

import numpy as np
import pytest

from rukh.engine.cpu import tiering
from rukh.errors import KernelError
from tests.engine import forcing
from tests.support.toolchain import assemble_kernel, compile_hip, compile_opencl

TARGETS = ("gfx90a", "gfx1100")
ITEMS, GROUPS, STEPS = 128, 16, 40
SOURCE = """
__attribute__((noinline)) uint mix(uint x, uint n) { return (x ^ x >> 3) * 1001 + n; }

kernel void test(global const uint *in, global uint *out, uint count) {
  uint i = __builtin_amdgcn_workgroup_id_x() * ITEMS + __builtin_amdgcn_workitem_id_x(), x = in[i];
  for (uint n = 0; n < count; n++) { STEP; }
  out[i] = x;
}"""


def mix(x, n):
    return (x ^ x >> 3) * np.uint32(1001) + n


# The body of the loop, in OpenCL C and in NumPy.
LOOPS = {
    "one call": ("x = mix(x, n)", mix),
    "two call sites": ("x = mix(mix(x, n) + 7, x)", lambda x, n: mix(mix(x, n) + 7, x)),
    "divergent": (
        "if (x & 48) x = mix(x, n); x += 16",
        lambda x, n: np.where(x & 48, mix(x, n), x) + 16,
    ),
}


def random_words(seed, count):
    return np.random.default_rng(seed).integers(0, 2**32, count, np.uint32)


def loop_code(loop, target):
    return compile_opencl(SOURCE.replace("STEP", LOOPS[loop][0]), target, f"-DITEMS={ITEMS}")


def check_loop(gpu, kernel, loop, seed):
    expected = given = random_words(seed, GROUPS * ITEMS)
    for n in range(STEPS):
        expected = LOOPS[loop][1](expected, np.uint32(n))
    out = gpu.zeros(len(given), np.uint32)
    kernel.launch(GROUPS, ITEMS, (gpu.to_device(given), out, np.uint32(STEPS)))
    np.testing.assert_array_equal(out.numpy(), expected)


def inlined(blocks):
    """The mnemonics of the instructions that blocks go on from."""
    return {inst.instruction.name for block in blocks for inst in block.insts[:-1]}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("loop", LOOPS)
def test_calls_in_a_loop_are_inlined(open_gpu, monkeypatch, compiled, loop, target):
    forcing.eager(monkeypatch)
    gpu = open_gpu(target, "auto", threads=1)
    kernel = gpu.load(loop_code(loop, target))["test"]
    for seed in range(3):
        check_loop(gpu, kernel, loop, seed)
    assert {"s_swappc_b64", "s_setpc_b64"} <= inlined(compiled.blocks)


@pytest.mark.parametrize("loop", LOOPS)
def test_inlined_calls_are_restored_at_another_address(
    open_gpu, monkeypatch, tmp_path, compiled, loop
):
    monkeypatch.setenv("RUKH_CACHE_DIR", str(tmp_path))
    forcing.eager(monkeypatch)
    forcing.policy(monkeypatch, remembers=True)
    code, gpu = loop_code(loop, "gfx1100"), open_gpu("gfx1100", "auto", threads=1)
    kernel = gpu.load(code)["test"]
    for seed in range(3):
        check_loop(gpu, kernel, loop, seed)
    assert "s_swappc_b64" in inlined(compiled.latest)
    first_entry = compiled.threaded.kernel.entry
    gpu.close()  # which saves the image

    link, entries = tiering.Linked, []

    def noting_link(regions, objects, threaded, jit):
        entries.append(threaded.kernel.entry)
        compiled.threaded = threaded
        return link(regions, objects, threaded, jit)

    monkeypatch.setattr(tiering, "Linked", noting_link)
    gpu = open_gpu("gfx1100", "auto", threads=1)
    _in_the_way, module = gpu.load(code), gpu.load(code)
    with compiled.frozen():
        check_loop(gpu, module["test"], loop, seed=3)
    assert len(entries) == 1 and entries[0] != first_entry
    # The first block may have guessed that an uninitialised register is uniform. It has no call.
    assert compiled.failures == compiled.threaded.record(compiled.threaded.kernel.first).failures


def word_kernel(gpu, body, functions=""):
    """A function that launches a kernel. `body` changes each work-item's word in v1, and has the
    kernel's one number in s8."""
    source = f"""s_load_b128 s[4:7], s[0:1], 0
        s_load_b32 s8, s[0:1], 16
        v_lshlrev_b32 v3, 2, v0
        s_waitcnt lgkmcnt(0)
        global_load_b32 v1, v3, s[4:5]
        s_waitcnt vmcnt(0)
        {body}
        global_store_b32 v3, v1, s[6:7]
        s_endpgm
        {functions}"""
    # Every register is live at a call, so with more of them there would be no wide wave.
    kernel = gpu.load(assemble_kernel(source, "gfx1100", buffers=2, values=1, vgprs=8))["test"]

    def launch(given, number, groups):
        out = gpu.zeros(ITEMS, np.uint32)
        kernel.launch(groups, ITEMS, (gpu.to_device(given), out, np.uint32(number)))
        return out.numpy()

    return launch


def test_a_function_pointer_changes_once_the_kernel_is_hot(open_gpu, monkeypatch, compiled):
    forcing.eager(monkeypatch)
    body = f"""s_getpc_b64 s[10:11]
        0: s_mul_i32 s8, s8, 3f - 2f
        s_add_u32 s8, s8, 2f - 0b
        s_add_u32 s10, s10, s8
        s_addc_u32 s11, s11, 0
        s_mov_b32 s9, {STEPS - 1}
        1: s_swappc_b64 s[30:31], s[10:11]
        s_sub_u32 s9, s9, 1
        s_cbranch_scc0 1b"""
    functions = """2: v_mul_lo_u32 v1, v1, 3
        s_setpc_b64 s[30:31]
        3: v_mul_lo_u32 v1, v1, 5
        s_setpc_b64 s[30:31]"""
    launch = word_kernel(open_gpu("gfx1100", "auto", threads=1), body, functions)
    given = random_words(0, ITEMS)

    def check(function):
        factor = np.uint32(pow((3, 5)[function], STEPS, 2**32))
        np.testing.assert_array_equal(launch(given, function, groups=100), given * factor)

    check(0)
    assert "s_swappc_b64" in inlined(compiled.latest)
    with compiled.frozen():
        check(1)
    for function in 1, 0, 1:
        check(function)


def test_a_wide_wave_goes_through_s_call_b64(open_gpu, monkeypatch, compiled):
    forcing.eager(monkeypatch)
    function = "2: v_mul_lo_u32 v1, v1, s8\ns_setpc_b64 s[30:31]"
    gpu, given = open_gpu("gfx1100", "auto", threads=1), random_words(0, ITEMS)
    launch = word_kernel(gpu, "s_call_b64 s[30:31], 2f", function)
    for factor in 3, 5:
        np.testing.assert_array_equal(launch(given, factor, groups=1000), given * factor)
    assert {"s_call_b64", "s_setpc_b64"} <= inlined(compiled.wide)


# Each gives a wave 3 if the word in its first lane is 0, and 5 if that is 1. The word is in s12.
CHOICES = {
    "call": """s_getpc_b64 s[10:11]
        0: s_mul_i32 s12, s12, 4f - 3f
        s_add_u32 s12, s12, 3f - 0b
        s_add_u32 s10, s10, s12
        s_addc_u32 s11, s11, 0
        s_branch 2f
        2: s_swappc_b64 s[30:31], s[10:11]
        s_mov_b64 s[10:11], 0
        s_mov_b32 s12, 0""",
    "branch": """v_mov_b32 v1, 3
        s_cmp_eq_u32 s12, 0
        s_cbranch_scc1 2f
        v_mov_b32 v1, 5
        2:""",
    "exec": """v_mov_b32 v1, 5
        s_sub_u32 exec_lo, s12, 1
        v_mov_b32 v1, 3
        s_mov_b32 exec_lo, -1""",
}


@pytest.mark.parametrize("choice", CHOICES)
def test_waves_that_agreed_in_the_profile_may_differ_later(open_gpu, monkeypatch, compiled, choice):
    """The loop ends a block, so a guard of the next one can read the word from its register."""
    forcing.eager(monkeypatch)
    body = f"""s_mov_b32 s9, 3
        1: v_xor_b32 v1, s8, v1
        s_sub_u32 s9, s9, 1
        s_cbranch_scc0 1b
        v_readfirstlane_b32 s12, v1
        {CHOICES[choice]}"""
    functions = """3: v_mov_b32 v1, 3
        s_setpc_b64 s[30:31]
        4: v_mov_b32 v1, 5
        s_setpc_b64 s[30:31]"""
    launch = word_kernel(open_gpu("gfx1100", "auto", threads=1), body, functions)
    given = np.zeros(ITEMS, np.uint32)
    np.testing.assert_array_equal(launch(given, 0, groups=1000), 3)
    given[32:64] = 1
    with compiled.frozen():
        np.testing.assert_array_equal(launch(given, 0, groups=1), 3 + 2 * given)


def test_waves_that_differ_later_in_compiled_c(open_gpu, monkeypatch, compiled):
    forcing.eager(monkeypatch)
    source = """kernel void test(global const uint *in, global uint *out, uint count) {
      uint i = __builtin_amdgcn_workitem_id_x(), x = in[i];
      for (uint n = 0; n < count; n++) x *= x;
      if (__builtin_amdgcn_readfirstlane(x)) out[i] = 1;
    }"""
    gpu = open_gpu("gfx1100", "auto", threads=1)
    kernel, given = gpu.load(compile_opencl(source, "gfx1100"))["test"], np.zeros(ITEMS, np.uint32)

    def check(groups):
        out = gpu.zeros(ITEMS, np.uint32)
        kernel.launch(groups, ITEMS, (gpu.to_device(given), out, np.uint32(3)))
        np.testing.assert_array_equal(out.numpy(), given)

    check(groups=1000)
    given[32:64] = 1
    with compiled.frozen():
        check(groups=1)


@pytest.mark.parametrize("target", TARGETS)
def test_recursion_to_a_depth_for_each_lane(open_gpu, monkeypatch, compiled, target):
    forcing.eager(monkeypatch)
    source = """__device__ __attribute__((noinline)) unsigned down(unsigned x, unsigned depth) {
      return depth ? (down(x * 3 + 1, depth - 1) ^ x) * 5 : x;
    }
    extern "C" __global__ void test(unsigned *out, unsigned depths) {
      unsigned i = __builtin_amdgcn_workitem_id_x();
      out[i] = down(i, i % depths);
    }"""

    def down(x, depth):
        return (down(x * 3 + 1, depth - 1) ^ x) * 5 % 2**32 if depth else x

    gpu = open_gpu(target, "auto", threads=1)
    kernel, out = gpu.load(compile_hip(source, target))["test"], gpu.zeros(ITEMS, np.uint32)
    for depths in 2, 5, 9:
        kernel.launch(100, ITEMS, (out, np.uint32(depths)), stack=1024)
        assert out.numpy().tolist() == [down(i, i % depths) for i in range(ITEMS)]
    assert "s_swappc_b64" in inlined(compiled.blocks)


@pytest.mark.parametrize("index", ["v0", "v1"], ids=["consecutive", "scattered"])
def test_a_fault_in_an_inlined_function_is_at_its_own_instruction(
    open_gpu, monkeypatch, compiled, index
):
    forcing.eager(monkeypatch)
    function = f"""2: v_lshl_add_u32 v2, {index}, 2, s8
        global_load_b32 v1, v2, s[4:5]
        s_waitcnt vmcnt(0)
        s_setpc_b64 s[30:31]"""
    launch = word_kernel(
        open_gpu("gfx1100", "auto", threads=1), "s_call_b64 s[30:31], 2f", function
    )
    given = random_words(0, ITEMS) % ITEMS
    expected = given[given] if index == "v1" else given
    np.testing.assert_array_equal(launch(given, 0, groups=1000), expected)
    assert "s_call_b64" in inlined(compiled.latest)
    with compiled.frozen(), pytest.raises(KernelError, match="global_load_b32 v1, v2"):
        launch(given, 1 << 31, groups=1)


def test_a_block_goes_on_through_a_change_of_mode(open_gpu, monkeypatch, compiled):
    """The words are subnormal floats, so only the second addition gives anything but zero."""
    forcing.eager(monkeypatch)
    body = """s_denorm_mode 0
        v_add_f32 v2, v1, v1
        s_denorm_mode 15
        v_add_f32 v4, v1, v1
        v_add_nc_u32 v1, v2, v4"""
    launch = word_kernel(open_gpu("gfx1100", "auto", threads=1), body)
    given = np.arange(ITEMS, dtype=np.uint32)
    for _ in range(2):
        np.testing.assert_array_equal(launch(given, 0, groups=1000), 2 * given)
    assert "s_denorm_mode" in inlined(compiled.latest)


REPEATS, SMALL_KERNEL = 30, 20  # instructions


def three_loops(gpu):
    """A function that runs and checks the loop that multiplies by 3, 5 or 7."""
    body = "".join(
        f"""s_cmp_eq_u32 s8, {factor}
        s_cbranch_scc0 2f
        s_mov_b32 s9, {STEPS - 1}
        1: .rept {REPEATS}
        v_mul_lo_u32 v1, v1, {factor}
        .endr
        s_sub_u32 s9, s9, 1
        s_cbranch_scc0 1b
        2: """
        for factor in (3, 5, 7)
    )
    launch, given = word_kernel(gpu, body), random_words(0, ITEMS)

    def check(factor):
        expected = given * np.uint32(pow(factor, STEPS * REPEATS, 2**32))
        np.testing.assert_array_equal(launch(given, factor, groups=20), expected)

    return check


def latest_offsets(compiled):
    entry = compiled.threaded.kernel.entry
    return {inst.address.pc - entry for block in compiled.latest for inst in block.insts}


def test_a_big_region_is_extended_in_this_process_and_the_next(
    open_gpu, monkeypatch, tmp_path, compiled
):
    monkeypatch.setenv("RUKH_CACHE_DIR", str(tmp_path))
    forcing.eager(monkeypatch)
    forcing.policy(monkeypatch, small_kernel=SMALL_KERNEL, remembers=True)
    offsets, done = set(), []
    for factors in (3, 5), (7,):
        gpu = open_gpu("gfx1100", "auto", threads=1)
        check = three_loops(gpu)
        for factor in factors:
            with compiled.once_more():
                check(factor)
            added = latest_offsets(compiled)
            assert len(added) > REPEATS and not added & offsets
            offsets |= added
            done.append(factor)
        with compiled.frozen():
            for factor in done:
                check(factor)
        gpu.close()  # which saves the image
    assert compiled.rounds == 3


def test_an_empty_addition_leaves_the_region_as_it_is(open_gpu, monkeypatch, compiled):
    forcing.eager(monkeypatch)
    forcing.policy(monkeypatch, small_kernel=SMALL_KERNEL)
    check = three_loops(open_gpu("gfx1100", "auto", threads=1))
    with compiled.once_more():
        check(3)
    tiers = compiled.threaded.kernel.tiering
    monkeypatch.setattr(tiering, "_HOT_SHARE", 2)  # which no segment can have
    with compiled.once_more():
        check(5)
    assert compiled.rounds == 2 and not compiled.latest
    assert tiers.state is tiering.State.COMPILED and len(tiers.linked) == 1
    check(3)
