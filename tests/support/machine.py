"""A virtual GPU together with the target and wave size to build for, and ways to run code on it."""

from dataclasses import dataclass

import numpy as np
import pytest

from tests.support.toolchain import assemble_kernel, compile_hip

CDNA = ("gfx90a", "gfx942")
RDNA = ("gfx1100", "gfx1100-wave64")
VARIANTS = CDNA + RDNA

# What a result register holds before each case, and so afterwards wherever nothing wrote to it.
KEPT = 0x5EED7A3B

_PRELUDE = """\
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
#define KERNEL extern "C" __global__ void
#define LOCAL __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define SIZE __builtin_amdgcn_workgroup_size_x()
#define ID (GROUP * SIZE + LOCAL)
#define NOINLINE __device__ __attribute__((noinline))
__device__ inline void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
#line 1
"""


def only(*variants):
    """Narrows the `machine` fixture to some variants."""
    return pytest.mark.parametrize("variant", variants)


def random_words(*shape, seed=0, dtype=np.uint32):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@dataclass(frozen=True)
class Machine:
    gpu: object
    target: str
    wave_size: int

    @property
    def rdna(self):
        return self.target in RDNA

    @property
    def lanes(self):
        return np.arange(self.wave_size)

    @property
    def vcc(self):
        return "vcc" if self.wave_size == 64 else "vcc_lo"

    @property
    def masks(self):
        """Active lanes: all, a scattering, whole chunks off, and the last alone."""
        scattered = np.random.default_rng(1).random(self.wave_size) < 0.6
        lanes = self.lanes
        return lanes >= 0, scattered, (lanes >= 19) & (lanes < 45), lanes == lanes[-1]

    def build(self, source, *options):
        """From HIP, with WAVE defined as the wave size."""
        options = (f"-DWAVE={self.wave_size}", *options)
        return compile_hip(_PRELUDE + source, self.target, *options, wave_size=self.wave_size)

    def assemble(self, body, **layout):
        return assemble_kernel(body, self.target, wave_size=self.wave_size, **layout)

    def load(self, code_object, name="test"):
        return self.gpu.load(code_object)[name]

    def run(self, kernel, groups, group_size, *args, **options):
        """Launches, with arrays copied to the device. Returns what the arrays then hold."""
        given = [self.gpu.to_device(a) if isinstance(a, np.ndarray) else a for a in args]
        groups, group_size = (n if isinstance(n, tuple) else (n,) for n in (groups, group_size))
        kernel.launch(groups=groups, group_size=group_size, args=given, **options)
        self.gpu.synchronize()
        return [g.numpy() for g, a in zip(given, args, strict=True) if isinstance(a, np.ndarray)]

    def wave(self, cases, words=1, setup="", **layout):
        return Wave(self, cases, words, setup, layout)


class Wave:
    """One wave that runs pieces of assembly in turn, under a mask chosen at launch.

    Each case finds the lane's number in v0, the inputs from v1 up, and the address of `memory` in
    s[12:13]. It leaves `words` results from v20 up. If the kernel has LDS, that starts as a copy of
    `memory` and is copied back at the end. v10 to v59 and s16 to s91 are free.
    """

    INPUTS = 8

    def __init__(self, machine, cases, words, setup, layout):
        self.machine, self.cases, self.words = machine, list(cases), words
        wide = machine.wave_size == 64
        everyone = "s_mov_b64 exec, -1" if wide else "s_mov_b32 exec_lo, -1"
        chosen = "s_mov_b64 exec, s[14:15]" if wide else "s_mov_b32 exec_lo, s14"
        wait = "s_waitcnt vmcnt(0) lgkmcnt(0)"
        store = {
            1: "global_store_dword v63, v20, s[10:11]",
            2: "global_store_dwordx2 v63, v[20:21], s[10:11]",
            4: "global_store_dwordx4 v63, v[20:23], s[10:11]",
        }[words]
        lines = ["s_load_dwordx8 s[8:15], s[0:1], 0", "v_lshlrev_b32 v63, 2, v0", wait]
        for i in range(self.INPUTS):
            lines.append(f"global_load_dword v{1 + i}, v63, s[8:9] offset:{256 * i}")
        lines += [f"v_mul_u32_u24 v63, {4 * words}, v0", wait]
        lds = layout.get("lds", 0)
        lines += self._copy(lds, "global_load_dword v61, v62, s[12:13]", "ds_write_b32 v62, v61")
        lines.append(setup)
        for case in self.cases:
            lines += [f"v_mov_b32 v{20 + i}, {KEPT}" for i in range(words)]
            lines += [chosen, "s_nop 4", case, wait, everyone, store]
            lines.append(f"v_add_u32 v63, {4 * words * machine.wave_size}, v63")
        lines += self._copy(lds, "ds_read_b32 v61, v62", "global_store_dword v62, v61, s[12:13]")
        self.code_object = machine.assemble("\n".join(lines), buffers=3, values=2, **layout)
        self.kernel = machine.load(self.code_object)

    def _copy(self, size, load, store):
        step = 4 * self.machine.wave_size
        assert size % step == 0
        start = ["v_lshlrev_b32 v62, 2, v0", f"s_movk_i32 s16, {size // step}"]
        body = ["1:", load, "s_waitcnt vmcnt(0) lgkmcnt(0)", store, f"v_add_u32 v62, {step}, v62"]
        return (
            [*start, *body, "s_sub_u32 s16, s16, 1", "s_cmp_lg_u32 s16, 0", "s_cbranch_scc1 1b"]
            if size
            else []
        )

    def run(self, active, inputs, memory=None):
        """The results by case, lane and word; and the memory afterwards."""
        size = self.machine.wave_size
        registers = np.zeros((self.INPUTS, 64), np.uint32)
        for register, values in zip(registers, inputs, strict=False):
            register[:size] = np.asarray(values).astype(np.uint32)
        results = np.zeros((len(self.cases), size, self.words), np.uint32)
        memory = np.zeros(1, np.uint32) if memory is None else memory
        mask = np.array([bits(active)], np.uint64).view(np.uint32)
        _, results, memory = self.machine.run(
            self.kernel, 1, size, registers, results, memory, *mask
        )
        return results, memory

    def compare(self, results, expected, active):
        """Active lanes must hold what is expected of their case, and the others nothing new."""
        for case, got, wanted in zip(self.cases, results, expected, strict=True):
            wanted = np.asarray(wanted).astype(np.uint32)
            wanted = wanted if wanted.ndim == 2 else wanted.reshape(-1, 1)
            wanted = np.where(active[:, None], wanted, KEPT)
            message = f"{case}\nwith exec = {bits(active):#x}"
            np.testing.assert_array_equal(got[:, : wanted.shape[1]], wanted, message)
            np.testing.assert_array_equal(got[:, wanted.shape[1] :], KEPT, message)


def bits(active):
    return sum(1 << int(lane) for lane in np.flatnonzero(active))


def check(machine, cases, inputs, words=1, **layout):
    """Runs `{assembly: expected}` under each mask. `expected` may be a function of the mask."""
    wave = machine.wave(cases, words, **layout)
    for active in machine.masks:
        expected = [wanted(active) if callable(wanted) else wanted for wanted in cases.values()]
        wave.compare(wave.run(active, inputs)[0], expected, active)


def registers(first, count):
    return f"v{first}" if count == 1 else f"v[{first}:{first + count - 1}]"


def buffer_descriptor(machine, records, stride=0):
    """Assembly that makes s[20:23] describe `memory`, counting bytes, or elements with a stride."""
    flags = 0x00020000  # a 32-bit format
    if machine.rdna:
        flags = 0x00014000 | (1 if stride else 3) << 28  # and whether to check index or offset
    lines = ["s_mov_b32 s20, s12", f"s_or_b32 s21, s13, {stride << 16}"]
    return "\n".join([*lines, f"s_mov_b32 s22, {records}", f"s_mov_b32 s23, {flags}"])


def flat_address(machine, offset, base="s[12:13]"):
    """Assembly that puts `base` plus the register `offset` in v[10:11]."""
    return f"v_mad_u64_u32 v[10:11], {machine.vcc}, {offset}, 1, {base}"
