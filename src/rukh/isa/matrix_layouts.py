"""How each generation spreads the operands of its matrix instructions over a wave.

The facts are those of AMD's matrix instruction calculator and, for what gfx950 adds, of ROCm's
rocjitsu. A factor's layout is written for A; B's has `j` in place of `i`.
"""

from rukh.ir.matrix import FragmentLayout, fragment_layout

# By rows, and whether the elements are F64. Blocks that the lanes have no room for follow on.
_MFMA_RESULTS = {
    (4, False): "j0:2 b0:4 | i0:2",
    (16, False): "j0:4 i2:4 | i0:2 b0:{blocks}",
    (32, False): "j0:5 i2 | i0:2 i3:5 b0:{blocks}",
    (4, True): "j0:2 b0:2 i0:2 |",
    (16, True): "j0:4 i0:2 | i2:4",
}

# By `Target.wmma` and wave size.
_WMMA_RESULTS = {
    ("replicated", 32): "j0:4 i0 | i1:4",
    ("replicated", 64): "j0:4 i0:2 | i2:4",
    ("packed", 32): "j0:4 i3 | i0:3",
    ("packed", 64): "j0:4 i3 i2 | i0:2",
}

# By the bits in an element and the length along k: in a wave of 32, and of 64.
_GFX12_FACTORS = {
    (16, 16): ("i0:4 k2 | k0:2 k3", "i0:4 k2:4 | k0:2"),
    (16, 32): ("i0:4 k3 | k0:3 k4", "i0:4 k3:5 | k0:3"),
    (8, 16): ("i0:4 k3 | k0:3", "i0:4 k3 k2 | k0:2"),
    (8, 32): ("i0:4 k4 | k0:4", "i0:4 k4 k3 | k0:3"),
    (4, 16): ("i0:4 k3 | k0:3", "i0:4 k3 - | k0:3"),
    (4, 32): ("i0:4 k4 | k0:4", "i0:4 k4 k3 | k0:3"),
    (4, 64): ("i0:4 k5 | k0:5", "i0:4 k5 k4 | k0:4"),
}


def _log2(number: int) -> int:
    return number.bit_length() - 1


def mfma_result(rows: int, blocks: int, double: bool) -> FragmentLayout:
    return fragment_layout(_MFMA_RESULTS[rows, double].format(blocks=_log2(blocks)))


def mfma_factor(axis: str, rows: int, depth: int, blocks: int, bits: int) -> FragmentLayout:
    """Each lane has a run along k. One that would fill eight registers is two runs, k / 2 apart."""
    outer = f"{axis}0:{_log2(rows)} b0:{_log2(blocks)}"
    elements, top = depth * rows * blocks // 64, _log2(depth)
    run = _log2(elements)
    if elements * bits == 256:
        return fragment_layout(f"{outer} k{run - 1}:{top - 1} | k0:{run - 1} k{top - 1}")
    return fragment_layout(f"{outer} k{run}:{top} | k0:{run}")


def wmma_result(style: str, wave_size: int) -> FragmentLayout:
    return fragment_layout(_WMMA_RESULTS[style, wave_size])


def wmma_factor(axis: str, style: str, wave_size: int, depth: int, bits: int) -> FragmentLayout:
    if style == "replicated":  # every 16 lanes must hold a copy
        return fragment_layout(f"{axis}0:4 {'- ' * (wave_size // 32)}| k0:4")
    return fragment_layout(_GFX12_FACTORS[bits, depth][wave_size == 64].replace("i", axis))
