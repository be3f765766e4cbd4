"""Exchanges among the lanes of a wave. Values are numbers, pointers or tuples of them."""

from collections.abc import Callable
from typing import Any

from rukh.errors import CompileError
from rukh.lang.builder import builder
from rukh.lang.grid import target, wave_size
from rukh.lang.memory import Pointer
from rukh.lang.merge import as_type, like, shared_type
from rukh.lang.numeric import bitcast, intrinsic, select, truth
from rukh.lang.values import boolean, i32, integer_type, u32, u64

# DPP controls, to which a distance or a mask is added.
_ROW_SHL, _ROW_SHR, _ROW_XMASK = 0x100, 0x110, 0x160
_WAVE_SHL1, _WAVE_SHR1 = 0x130, 0x138
_ROW = 16


def ballot(condition: Any) -> Any:
    """A bit for each active lane in which the condition holds: a u32 or a u64, as the wave is."""
    kind = integer_type(wave_size())
    return intrinsic(f"llvm.amdgcn.ballot.{kind.llvm}", kind, boolean(truth(condition)))


def any_lane(condition: Any) -> boolean:
    return boolean(ballot(condition) != 0)


def all_lanes(condition: Any) -> boolean:
    return ~any_lane(~boolean(truth(condition)))


def count_below(mask: Any) -> i32:
    """How many of the mask's bits belong to lanes before this one."""
    count = intrinsic("llvm.amdgcn.mbcnt.lo", i32, u32(mask), 0)
    if wave_size() == 64:
        count = intrinsic("llvm.amdgcn.mbcnt.hi", i32, u32(u64(mask) >> 32), count)
    return i32(count)


def lane_id() -> i32:
    return count_below(-1) & wave_size() - 1  # the mask tells LLVM the range


def _by_words(move: Callable[..., Any], *values: Any) -> Any:
    """Applies an operation on 32-bit words to the matching words of some values."""
    if isinstance(values[0], tuple):
        return like(values[0], [_by_words(move, *parts) for parts in zip(*values, strict=True)])
    kind = shared_type(values)
    if isinstance(values[0], Pointer):
        return kind(_by_words(move, *(pointer.address for pointer in values)))
    whole = boolean if kind is boolean else integer_type(kind.bits)
    bits = [bitcast(as_type(kind, value), whole) for value in values]
    moved = whole(move(*map(u32, bits)))
    if whole is u64:
        moved |= u64(move(*(u32(number >> 32) for number in bits))) << 32
    return bitcast(moved, kind)


def first_lane(value: Any) -> Any:
    """The first active lane's value, in a scalar register."""
    return _by_words(lambda word: intrinsic("llvm.amdgcn.readfirstlane.i32", u32, word), value)


def read_lane(value: Any, lane: Any) -> Any:
    """One lane's value, in a scalar register. All lanes must name the same one."""
    index = i32(lane) & wave_size() - 1
    return _by_words(lambda word: intrinsic("llvm.amdgcn.readlane.i32", u32, word, index), value)


def _has_dpp(control: int) -> bool:
    if control <= 0xFF or control in (0x140, 0x141) or (control < 0x130 and control % _ROW):
        return target().has_dpp and control >= 0
    if control in (0x130, 0x134, 0x138, 0x13C, 0x142, 0x143):
        return target().has_dpp_between_rows
    return target().has_dpp_row_xmask and 0x150 <= control <= 0x16F


def dpp(
    value: Any,
    control: int,
    old: Any = None,
    row_mask: int = 0xF,
    bank_mask: int = 0xF,
    bound_ctrl: bool = False,
) -> Any:
    """The hardware's move. A lane with no source gets `old`, which by default is its own value."""
    if not _has_dpp(control):
        raise CompileError(f"{target().name} has no DPP control {control:#x}")

    def move(before: u32, word: u32) -> Any:
        options = int(control), int(row_mask) & 0xF, int(bank_mask) & 0xF, bool(bound_ctrl)
        return intrinsic("llvm.amdgcn.update.dpp.i32", u32, before, word, *options)

    return _by_words(move, value if old is None else old, value)


def _read_each_lane(word: u32, source: i32) -> u32:
    code = builder()
    before, loop, after = code.block, code.new_block(), code.new_block()
    code.jump(loop.label)
    code.block, next_lane, result = loop, code.name(), code.name()
    lane = i32.computed(f"phi i32 [0, %{before.label}], [{next_lane}, %{loop.label}]")
    found = u32.computed(f"phi i32 [0, %{before.label}], [{result}, %{loop.label}]")
    picked = select(source == lane, read_lane(word, lane), found)
    code.do(f"{result} = freeze {picked.operand}")
    code.do(f"{next_lane} = add {lane.operand}, 1")
    more = i32.named(next_lane) < wave_size()
    rolled = code.name("!90000")
    code.define(rolled, f'{rolled} = distinct !{{{rolled}, !{{!"llvm.loop.unroll.disable"}}}}')
    code.do(f"br {more.operand}, label %{loop.label}, label %{after.label}, !llvm.loop {rolled}")
    code.block = after
    return u32.named(result)


def _gather(value: Any, source: i32) -> Any:
    if target().permute_lanes < wave_size():
        return _by_words(lambda word: _read_each_lane(word, source), value)
    address = source << 2
    return _by_words(lambda word: intrinsic("llvm.amdgcn.ds.bpermute", u32, address, word), value)


def _width(width: int | None) -> int:
    if width is None:
        return wave_size()
    if type(width) is not int or not 1 <= width <= wave_size() or width.bit_count() != 1:
        raise CompileError(
            f"a width is a compile-time power of two up to {wave_size()}, not {width!r}"
        )
    return width


def shuffle(value: Any, lane: Any, width: int | None = None) -> Any:
    """The value of a lane of this lane's section, which is `width` lanes long."""
    width = _width(width)
    if width == wave_size() and isinstance(lane, int):
        return read_lane(value, lane)
    return _gather(value, lane_id() & -width | i32(lane) & width - 1)


def _shift(value: Any, delta: Any, width: int, up: bool) -> Any:
    place = lane_id() & width - 1
    inside = place >= delta if up else place + delta < width
    if isinstance(delta, int) and target().has_dpp:
        if not 0 < delta < width:
            return value
        if width <= _ROW:
            moved = dpp(value, (_ROW_SHR if up else _ROW_SHL) + delta)
            return moved if width == _ROW else select(inside, moved, value)
        if delta == 1 and target().has_dpp_between_rows:
            moved = dpp(value, _WAVE_SHR1 if up else _WAVE_SHL1)
            return moved if width == wave_size() else select(inside, moved, value)
    step = select(inside, i32(delta), 0)
    return _gather(value, lane_id() - step if up else lane_id() + step)


def shuffle_up(value: Any, delta: Any, width: int | None = None) -> Any:
    """The value from `delta` lanes before; or the lane's own, if that is outside its section."""
    return _shift(value, delta, _width(width), up=True)


def shuffle_down(value: Any, delta: Any, width: int | None = None) -> Any:
    return _shift(value, delta, _width(width), up=False)


def shuffle_xor(value: Any, mask: Any) -> Any:
    """The value of the lane whose number differs from this one's in the mask's bits."""
    if isinstance(mask, int):
        mask %= wave_size()
        if mask < 4 and target().has_dpp:
            return dpp(value, sum((lane ^ mask) << 2 * lane for lane in range(4)))
        if mask < _ROW and target().has_dpp_row_xmask:
            return dpp(value, _ROW_XMASK + mask)
        if mask < 32:
            pattern = mask << 10 | 0x1F
            return _by_words(lambda w: intrinsic("llvm.amdgcn.ds.swizzle", u32, w, pattern), value)
    return _gather(value, (lane_id() ^ i32(mask)) & wave_size() - 1)
