"""What the checks skip or sum up for speed hides no finding, and makes none."""

import numpy as np
import pytest

import rukh
from rukh.engine.cpu.handlers import Handlers
from tests.checks.case_files import findings_of_launch
from tests.engine import forcing
from tests.support.toolchain import assemble_kernel

TARGET, LANES, LDS_BYTES, ABSENT = "gfx90a", 64, 32768, 2**32 - 1
GLOBAL_NAMES = {1: ("ubyte", "byte"), 4: ("dword", "dword"), 12: ("dwordx3", "dwordx3")}
LDS_NAMES = {1: ("u8", "b8"), 4: ("b32", "b32"), 12: ("b96", "b96")}
ARGUMENTS = "s_load_dwordx4 s[4:7], s[0:1], 0\ns_waitcnt lgkmcnt(0)\n"


def two_waves(size, in_lds, second_stores):
    """The first wave stores ones where a table says, and the second stores twos or loads."""
    data = "v4" if size <= 4 else "v[4:6]"
    load, store = (LDS_NAMES if in_lds else GLOBAL_NAMES)[size]
    if in_lds:
        load, store = f"ds_read_{load} {data}, v1", f"ds_write_{store} v1, {data}"
    else:
        load, store = (
            f"global_load_{load} {data}, v1, s[6:7]",
            f"global_store_{store} v1, {data}, s[6:7]",
        )
    body = f"""{ARGUMENTS}
        v_lshlrev_b32 v1, 2, v0
        global_load_dword v1, v1, s[4:5]
        v_readfirstlane_b32 s8, v0
        s_cmp_eq_u32 s8, 0
        s_mov_b32 s9, 0x01010101
        s_cselect_b32 s9, s9, 0x02020202
        v_mov_b32 v4, s9
        v_mov_b32 v5, s9
        v_mov_b32 v6, s9
        s_waitcnt vmcnt(0)
        v_cmp_ne_u32 vcc, -1, v1
        s_mov_b64 exec, vcc
        s_cbranch_scc0 second
        {store}
        s_endpgm
    second:
        {store if second_stores else load}
    """
    return assemble_kernel(body, TARGET, buffers=2, lds=LDS_BYTES)


def offsets_of_a_wave(random, size, unit):
    """No two lanes overlap. They lie around the end of a page, and mostly at even distances."""
    stride = unit * (-(-size // unit) + random.choice([0, 0, 1, 2, 5, 15, 16, 17, 30]))
    offsets = unit * random.integers(3000 // unit, 4200 // unit) + stride * np.arange(LANES)
    if random.random() < 0.25:
        random.shuffle(offsets)
    if random.random() < 0.4:
        offsets = offsets[::-1]
    first, last = sorted(random.integers(0, LANES, 2)) if random.random() < 0.6 else (0, LANES)
    offsets[:first] = offsets[last + 1 :] = ABSENT
    return offsets


def lanes_by_byte(offsets, size):
    return {at + n: lane for lane, at in enumerate(offsets) if at != ABSENT for n in range(size)}


@pytest.mark.parametrize("second_stores", [False, True], ids=["load", "store"])
@pytest.mark.parametrize("in_lds", [False, True], ids=["global", "LDS"])
@pytest.mark.parametrize("size", [1, 4, 12])
def test_waves_race_just_where_their_bytes_overlap(size, in_lds, second_stores):
    random, verdicts = np.random.default_rng(size), set()
    with rukh.open(TARGET, check="race") as gpu:
        kernel = gpu.load(two_waves(size, in_lds, second_stores))["test"]
        for _ in range(30):
            offsets = [offsets_of_a_wave(random, size, min(size, 4)) for _ in range(2)]
            owners = [lanes_by_byte(each, size) for each in offsets]
            common = owners[0].keys() & owners[1].keys()
            table = gpu.to_device(np.concatenate(offsets).astype(np.uint32))
            memory = gpu.zeros(LDS_BYTES, np.uint8)
            found = findings_of_launch(gpu, kernel, 1, 2 * LANES, table, memory)
            verdicts.add(bool(common))
            assert [each.kind for each in found] == ["race"] * bool(common)
            for each in found:
                here, other = each.here, each.other
                lanes = {(owners[here.wave][at], owners[other.wave][at]) for at in common}
                assert (here.lane, other.lane) in lanes
                start = 0 if in_lds else memory.address
                assert each.address - start == offsets[here.wave][here.lane]
    assert verdicts == {False, True}


def steps_in_lds(size, stores):
    """Each wave loads or stores in turn, where a row of a table says. It stores its own number."""
    data, loaded = ("v4", "v8") if size <= 4 else ("v[4:6]", "v[8:10]")
    load, store = LDS_NAMES[size]
    body = f"""{ARGUMENTS}
        v_lshlrev_b32 v2, 2, v0
        v_lshrrev_b32 v4, 6, v0
        v_perm_b32 v4, v4, v4, 0
        v_mov_b32 v5, v4
        v_mov_b32 v6, v4
    """
    for step, is_store in enumerate(stores):
        access = f"ds_write_{store} v1, {data}" if is_store else f"ds_read_{load} {loaded}, v1"
        body += f"""global_load_dword v1, v2, s[4:5] offset:{4 * 3 * LANES * step}
            s_waitcnt vmcnt(0)
            {access}
        """
    return assemble_kernel(body, TARGET, buffers=2, lds=LDS_BYTES)


@pytest.mark.parametrize("stores", [(1, 0, 1, 0), (0, 0, 1, 1)], ids=["store", "load"])
@pytest.mark.parametrize("size", [1, 4, 12])
def test_waves_that_reuse_their_own_lds_race_only_if_a_lane_strays(size, stores):
    random, verdicts = np.random.default_rng(size), set()
    with rukh.open(TARGET, check="race") as gpu:
        kernel = gpu.load(steps_in_lds(size, stores))["test"]
        for _ in range(25):
            is_mixed = random.random() < 0.7
            order = random.permutation if is_mixed else np.arange
            owned = size * order(3 * 2 * LANES).reshape(3, -1)
            table = np.array([[own[order(2 * LANES)[:LANES]] for own in owned] for _ in stores])
            wave, step, lane = random.integers((3, len(stores), LANES))
            table[step, wave, lane] = place = random.choice(owned[wave - 1])
            meets = [place in row for row in table[:, wave - 1]]
            races = any(met and (stores[step] or stores[n]) for n, met in enumerate(meets))
            verdicts.add(bool(races))
            on_device = gpu.to_device(table.astype(np.uint32))
            found = findings_of_launch(gpu, kernel, 1, 3 * LANES, on_device, on_device)
            assert {(each.kind, each.address) for each in found} == (
                {("race", place)} if races else set()
            )
    assert verdicts == {False, True}


def after_many_loads(count):
    """One wave loads from LDS. The other loads far from that often, and then stores to it."""
    return f"""v_and_b32 v1, 63, v0
        v_lshlrev_b32 v1, 2, v1
        v_xor_b32 v3, 8, v1
        v_readfirstlane_b32 s8, v0
        s_cmp_eq_u32 s8, 0
        s_cbranch_scc0 second
        ds_read_b32 v2, v3
        s_endpgm
    second:
        s_mov_b32 s9, {count}
    again:
        v_xor_b32 v3, 16, v3
        ds_read_b32 v2, v3 offset:512
        s_sub_u32 s9, s9, 1
        s_cmp_eq_u32 s9, 0
        s_cbranch_scc0 again
        ds_write_b32 v1, v0 offset:252"""


# Each has its items, the kind of finding, its code, and a text with the one that mends it.
BUGS = {
    "a write meets the older of many reads": (
        128,
        "race",
        """v_and_b32 v1, 63, v0
        v_lshlrev_b32 v1, 2, v1
        v_readfirstlane_b32 s8, v0
        s_cmp_eq_u32 s8, 0
        s_cselect_b32 s9, 1, 400
    again:
        global_load_dword v2, v1, s[4:5]
        s_waitcnt vmcnt(0)
        s_sub_u32 s9, s9, 1
        s_cmp_eq_u32 s9, 0
        s_cbranch_scc0 again
        s_nop 1
        s_cmp_eq_u32 s8, 0
        s_cbranch_scc1 done
        global_store_dword v1, v0, s[4:5]
    done:""",
        ("s_nop 1", "s_barrier"),
    ),
    "one path after a barrier writes LDS": (
        128,
        "race",
        """v_lshlrev_b32 v1, 2, v0
        ds_write_b32 v1, v0
        s_waitcnt lgkmcnt(0)
        s_barrier
        v_xor_b32 v3, 256, v1
        ds_read_b32 v2, v1
        ds_read_b32 v2, v3
        s_waitcnt lgkmcnt(0)
        s_nop 1
        v_readfirstlane_b32 s8, v0
        s_cmp_eq_u32 s8, 0
        s_cbranch_scc1 done
        ds_write_b32 v1, v2
    done:""",
        ("s_nop 1", "s_barrier"),
    ),
    "the list of loads grows": (128, "race", after_many_loads(300), ("252", "256")),
    "the list of loads overflows": (128, "race", after_many_loads(10000), ("252", "256")),
    "lanes overlap in LDS that their wave has written": (
        128,
        "race",
        """v_lshlrev_b32 v1, 2, v0
        ds_write_b32 v1, v0
        v_and_b32 v3, 0x1f4, v1
        ds_write_b32 v3, v0""",
        ("0x1f4", "0x1fc"),
    ),
    "scattered lanes load between those that stored": (
        64,
        "unwritten-output",
        """v_lshlrev_b32 v1, 3, v0
        v_xor_b32 v3, 40, v1
        ds_write_b32 v3, v0
        v_xor_b32 v3, 24, v1
        ds_read_b32 v2, v3 offset:4
        s_waitcnt lgkmcnt(0)
        global_store_dword v1, v2, s[4:5]""",
        ("offset:4", ""),
    ),
    "a load passes the end of what is written": (
        64,
        "unwritten-output",
        """v_lshlrev_b32 v1, 2, v0
        ds_write_b32 v1, v0
        ds_read_b32 v2, v1
        ds_read_b32 v2, v1 offset:4
        s_waitcnt lgkmcnt(0)
        global_store_dword v1, v2, s[4:5]""",
        ("offset:4", ""),
    ),
    "written LDS gets an unwritten value": (
        64,
        "unwritten-output",
        """v_lshlrev_b32 v1, 2, v0
        ds_write_b32 v1, v0
        ds_read_b32 v2, v1
        ds_write_b32 v1, v9
        ds_read_b32 v2, v1
        s_waitcnt lgkmcnt(0)
        global_store_dword v1, v2, s[4:5]""",
        ("v9", "v0"),
    ),
    "an inactive lane is unwritten": (
        64,
        "unwritten-output",
        """v_lshlrev_b32 v1, 2, v0
        s_mov_b64 exec, 15
        v_mov_b32 v2, 7
        v_readlane_b32 s8, v2, 4
        s_nop 4
        v_mov_b32 v3, s8
        global_store_dword v1, v3, s[4:5]""",
        ("v2, 4", "v2, 3"),
    ),
    "an index chooses an unwritten register": (
        64,
        "unwritten-output",
        """v_lshlrev_b32 v1, 2, v0
        v_mov_b32 v2, 7
        v_mov_b32 v3, 7
        s_mov_b32 s8, 2
        s_set_gpr_idx_on s8, gpr_idx(SRC0)
        v_mov_b32 v5, v2
        s_set_gpr_idx_off
        v_mov_b32 v6, v5
        global_store_dword v1, v6, s[4:5]""",
        ("s8, 2", "s8, 1"),
    ),
    "only one path waits": (
        64,
        "missing-wait",
        """v_lshlrev_b32 v1, 2, v0
        global_load_dword v2, v1, s[4:5]
        global_load_dword v3, v1, s[4:5]
        s_cmp_eq_u32 s2, 0
        s_cbranch_scc1 use
        s_waitcnt vmcnt(0)
    use:
        s_waitcnt vmcnt(1)
        v_add_u32 v4, v2, v3""",
        ("s_cbranch_scc1", "s_cbranch_scc0"),
    ),
}


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_behind_a_shortcut(name):
    items, kind, code, mend = BUGS[name]
    with rukh.open(TARGET, check="all") as gpu:
        for body, expected in (code, [kind]), (code.replace(*mend), []):
            binary = assemble_kernel(ARGUMENTS + body, TARGET, buffers=2, lds=1024)
            buffers = [gpu.zeros(1024, np.uint32) for _ in range(2)]
            found = findings_of_launch(gpu, gpu.load(binary)["test"], 1, items, *buffers)
            assert [each.kind for each in found] == expected, "\n".join(map(str, found))


def test_specialised_handlers_follow_an_unwritten_value(monkeypatch):
    forcing.eager(monkeypatch)
    forcing.policy(monkeypatch, worth_compiling=1)
    specialised, for_specialisation = [], Handlers.for_specialisation
    monkeypatch.setattr(
        Handlers,
        "for_specialisation",
        lambda *a: specialised.append(a[1]) or for_specialisation(*a),
    )
    body = f"""{ARGUMENTS}
        v_lshlrev_b32 v1, 2, v0
        v_mov_b32 v2, v0
        v_mov_b32 v3, 0
        s_mov_b32 s8, 50000
    again:
        v_add_u32 v3, v3, v2
        s_sub_u32 s8, s8, 1
        s_cmp_lg_u32 s8, 1
        s_cbranch_scc1 goes_on
        global_store_dword v1, v3, s[4:5]
        v_mov_b32 v2, v9
    goes_on:
        s_cmp_lg_u32 s8, 0
        s_cbranch_scc1 again
        global_store_dword v1, v3, s[6:7]"""
    with rukh.open(TARGET, check="all") as gpu:
        sums, spoilt = (gpu.zeros(LANES, np.uint32) for _ in range(2))
        kernel = gpu.load(assemble_kernel(body, TARGET, buffers=2))["test"]
        [found] = findings_of_launch(gpu, kernel, 1, LANES, sums, spoilt)
        assert found.kind == "unwritten-output" and found.here.instruction.endswith("s[6:7]")
        np.testing.assert_array_equal(sums.numpy(), 49999 * np.arange(LANES))
    assert specialised


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
@pytest.mark.parametrize(("offset", "lanes", "lane"), [(4, 15, None), (4, 31, 4), (8, 15, 0)])
def test_scratch_is_written_by_lane_and_byte(target, offset, lanes, lane):
    word, pair = ("dword", "dwordx2") if target == "gfx942" else ("b32", "b64")
    body = f"""s_load_{pair} s[6:7], s[0:1], 0
        v_lshlrev_b32 v1, 2, v0
        v_mov_b32 v2, 0
        s_mov_b32 exec_lo, 15
        scratch_store_{word} v2, v0, off offset:4
        s_mov_b32 exec_lo, {lanes}
        scratch_load_{word} v3, v2, off offset:{offset}
        s_waitcnt 0
        global_store_{word} v1, v3, s[6:7]"""
    with rukh.open(target, check="init") as gpu:
        kernel = gpu.load(assemble_kernel(body, target, scratch=16))["test"]
        found = findings_of_launch(gpu, kernel, 1, 32, gpu.zeros(32, np.uint32))
        assert [each.here.lane for each in found] == ([] if lane is None else [lane])


@pytest.mark.parametrize(("target", "items"), [("gfx942", 64), ("gfx1100", 32)])
def test_lanes_index_scratch_for_themselves(target, items):
    word, quad = ("dword", "dwordx4") if target == "gfx942" else ("b32", "b128")
    body = f"""s_load_{quad} s[4:7], s[0:1], 0
        v_lshlrev_b32 v1, 2, v0
        s_waitcnt 0
        global_load_{word} v2, v1, s[4:5]
        global_load_{word} v3, v1, s[4:5] offset:{4 * items}
        s_waitcnt 0
        scratch_store_{word} v2, v0, off
        scratch_load_{word} v3, v3, off
        s_waitcnt 0
        global_store_{word} v1, v3, s[6:7]"""
    random = np.random.default_rng(0)
    with rukh.open(target, check="init") as gpu:
        kernel = gpu.load(assemble_kernel(body, target, buffers=2, scratch=32))["test"]
        for strays in [], [0], [21], [items - 1]:
            offsets = np.tile(4 * random.integers(0, 8, items, np.uint32), (2, 1))
            offsets[1, strays] ^= 4
            buffers = gpu.to_device(offsets), gpu.zeros(items, np.uint32)
            found = findings_of_launch(gpu, kernel, 1, items, *buffers)
            assert [each.here.lane for each in found] == strays
