"""DPP: the modifier by which a vector instruction takes its first source from other lanes."""

from rukh.ir.block import Unsupported
from rukh.ir.ops import Op, intern
from rukh.ir.simplify import build
from rukh.ir.values import U32, Mask, V, lane_id, select
from rukh.isa.operands import Operands
from rukh.targets import Target

ROW = 16


def pull(value: V, lane: U32, wave_size: int) -> V:
    """What `value` is in the lane that each lane names."""
    return value.__class__(build(Op.PULL, value.type, value.node, (lane & (wave_size - 1)).node))


def shuffle(value: V, within_row: list[int]) -> V:
    if not value.node.varying:
        return value
    pattern = tuple(lane % ROW for lane in within_row)
    return value.__class__(intern(Op.ROW_SHUFFLE, value.type, (value.node,), pattern))


def _row_pattern(control: int) -> list[int] | None:
    """Each lane's source within its row, where one outside 0 to 15 is out of range."""
    kind, n = control & ~0xF, control & 0xF
    lanes = range(ROW)
    if control < 0x100:  # quad_perm
        return [lane & ~3 | control >> 2 * (lane & 3) & 3 for lane in lanes]
    if control in (0x140, 0x141):  # row_mirror, row_half_mirror
        return [lane ^ (15 if control == 0x140 else 7) for lane in lanes]
    return {
        0x100: [lane + n for lane in lanes],  # row_shl
        0x110: [lane - n for lane in lanes],  # row_shr
        0x120: [(lane - n) % ROW for lane in lanes],  # row_ror
        0x150: [n] * ROW,  # row_share, row_newbcast
        0x160: [lane ^ n for lane in lanes],  # row_xmask
    }.get(kind)


def _wave_pattern(control: int) -> tuple[U32, Mask]:
    """Each lane's source, and whether it has one."""
    lane = lane_id()
    patterns = {
        0x130: (lane + 1, lane < 63),  # wave_shl
        0x134: (lane + 1, Mask(1)),  # wave_rol
        0x138: (lane - 1, lane > 0),  # wave_shr
        0x13C: (lane - 1, Mask(1)),  # wave_ror
        0x142: ((lane & -ROW) - 1, lane >= ROW),  # row_bcast:15
        0x143: (U32(31), lane >= 32),  # row_bcast:31
    }
    return patterns[control]


def _exists(control: int, target: Target) -> bool:
    """Whether the target has this control, by the rules of LLVM's assembler."""
    kind = control & ~0xF
    if control in (0x130, 0x134, 0x138, 0x13C, 0x142, 0x143):  # between rows
        return target.has_dpp_between_rows
    if kind == 0x150:  # row_share, or on CDNA row_newbcast
        return target.has_dpp_row_share
    if kind == 0x160:  # row_xmask
        return target.has_dpp_row_xmask
    return _row_pattern(control) is not None


def permuted_source(i: Operands) -> tuple[list[U32], Mask]:
    """The words of `src0` after the permutation, and the lanes that write their result."""
    ir, lane = i.ir, lane_id()
    words = i.lane_words("src0", inactive_too=True)
    readable = Mask(1) if i.fixed("fi") else ir.active
    if i.has("dpp8"):
        eights = [n & 8 | i.fixed("dpp8") >> 3 * (n & 7) & 7 for n in range(ROW)]
        return [shuffle(select(readable, word, 0), eights) for word in words], Mask(1)

    control = i.fixed("dpp_ctrl")
    if not _exists(control, i.target):
        raise Unsupported(f"{i.target.name} has no DPP control {control:#x}")
    if (pattern := _row_pattern(control)) is not None:
        in_range = sum(1 << n for n, source in enumerate(pattern) if 0 <= source < ROW)
        valid = shuffle(readable, pattern) & _has_bit(in_range, ROW, lane & 15)
        words = [shuffle(word, pattern) for word in words]
    else:
        source, valid = _wave_pattern(control)
        valid &= pull(readable.to(U32), source, ir.wave_size) != 0
        words = [pull(word, source, ir.wave_size) for word in words]
    enabled = _has_bit(i.fixed("row_mask"), 4, lane >> 4)
    enabled &= _has_bit(i.fixed("bank_mask"), 4, (lane >> 2) & 3)
    if i.fixed("bound_ctrl"):
        return [select(valid, word, 0) for word in words], enabled
    return words, enabled & valid


def _has_bit(bits: int, width: int, number: U32) -> Mask:
    return Mask(1) if bits == (1 << width) - 1 else U32(bits).bit(number)
