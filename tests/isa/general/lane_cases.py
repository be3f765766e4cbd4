"""Moves between lanes, and between registers chosen at run time."""

import numpy as np

from tests.isa.general.harness import case, span


@case("v_readlane_b32")
def read_lane(wave, name):
    yield f"{name} s20, v12, s21"
    wave.s[20] = wave.v[12, wave.s[21] % wave.size]


@case("v_readfirstlane_b32")
def read_first_lane(wave, name):
    yield f"{name} s20, v12"
    wave.s[20] = wave.v[12, wave.active_lanes[0]]


@case("v_writelane_b32")
def write_lane(wave, name):
    yield f"{name} v12, s20, 0"
    wave.v[12, 0] = wave.s[20]


@case("v_permlane(x?)16(_var)?_b32")
def permute_in_rows(wave, name, across, variable):
    yield f"{name} v20, v12, {'v13' if variable else 's20, s21'} op_sel:[1,0]"
    fixed = np.array([wave.scalar(20) >> 4 * (lane % 16) & 15 for lane in range(wave.size)])
    rows = wave.lanes // 16 ^ bool(across)
    wave.write(20, wave.v[12, 16 * rows + (wave.v[13] % 16 if variable else fixed)])


@case("v_permlane64_b32")
def swap_halves(wave, name):
    yield f"{name} v20, v12"
    if wave.size == 64:
        wave.write(20, np.roll(wave.v[12], 32))


@case(r"v_permlane(\d+)_swap_b32")
def swap_rows(wave, name, width, fetches_inactive=False):
    if not fetches_inactive:
        wave["exec"] = wave.everyone
    yield f"{name} v20, v12 {'fi:1' * fetches_inactive}"
    destination, source = (wave.v[n].reshape(-1, 2, int(width)).copy() for n in (20, 12))
    destination[:, 1], source[:, 0] = source[:, 0].copy(), destination[:, 1].copy()
    wave.write(20, destination.ravel())
    wave.write(12, source.ravel())


def addressed_lanes(wave):
    """RDNA before its fourth generation has a crossbar of only 32 lanes."""
    reach = 32 if wave.major in (10, 11) else wave.size
    return wave.lanes // reach * reach + (wave.v[8] + np.uint32(12)) // 4 % reach


@case("ds_bpermute(_fi)?_b32")
def permute_backward(wave, name, fetches_inactive):
    yield f"{name} v20, v8, v12 offset:12"
    offered = np.where(wave.active | bool(fetches_inactive), wave.v[12], 0)
    wave.write(20, offered[addressed_lanes(wave)])


@case("ds_permute_b32")
def permute_forward(wave, name):
    yield f"{name} v20, v8, v12 offset:12"
    received = np.zeros(wave.size, np.uint32)
    for lane in wave.active_lanes:
        received[addressed_lanes(wave)[lane]] = wave.v[12, lane]
    wave.write(20, received)


@case("ds_swizzle_b32")
def swizzle(wave, name):
    yield f"{name} v20, v12 offset:swizzle(REVERSE, 8)"
    wave.write(20, np.where(wave.active, wave.v[12], 0).reshape(-1, 8)[:, ::-1].ravel())


@case("v_swap_b32", "v_swaprel_b32")
def swap(wave, name):
    wave["m0"] = 2 << 16 | 1
    yield f"{name} v20, v12"
    first, second = (22, 13) if "rel" in name else (20, 12)
    old = wave.v[first].copy()
    wave.write(first, wave.v[second])
    wave.write(second, old)


@case("v_swap_b16")
def swap_16_bits(wave, name):
    # What `v20.h, v12.l` and `v13.l, v13.h` assemble to. Only some targets take that syntax.
    yield ".long 0x7f28cd0c, 0x7e1acd8d"
    a, b, c = wave.v[[20, 12, 13]]
    wave.write(20, a % 2**16 | b << 16)
    wave.write(12, b >> 16 << 16 | a >> 16)
    wave.write(13, c >> 16 | c << 16)


@case("v_pk_mov_b32")
def move_pair(wave, name):
    yield f"{name} v[20:21], v[12:13], v[14:15] op_sel:[1,0]"
    wave.write(20, wave.v[13])
    wave.write(21, wave.v[14])


@case(r"([sv])_movrel(s?)(d?)(_2)?_b(\d+)")
def move_relative(wave, name, file, from_source, to_destination, separately, bits):
    words = int(bits) // 32
    wave["m0"] = 4 << 16 | 2 if separately else 2
    yield f"{name} {span(file, 16, words)}, {span(file, 12, words)}"
    source = 12 + 2 * bool(from_source)
    destination = 16 + (4 if separately else 2) * bool(to_destination)
    if file == "v":
        wave.write(destination, wave.v[source])
    else:
        wave.s[destination : destination + words] = wave.s[source : source + words]
