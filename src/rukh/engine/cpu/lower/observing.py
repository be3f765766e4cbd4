"""How a handler finds out what the observers want of it (`rukh_interest`), and tells them."""

from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower.body import Writes
from rukh.engine.cpu.lower.code import WAVE, Code, Function, offset_of
from rukh.engine.cpu.lower.dense import DenseBody
from rukh.ir.block import Access, IrBlock, Space
from rukh.ir.ops import FALSE, Node, Op, Type, const, intern
from rukh.ir.simplify import build, invert, plus
from rukh.llvm.emitter import Value


def can_be_bare(ir: IrBlock) -> bool:
    """Whether an instruction can ever run with nothing of the observers' added to it."""
    if not ir.usage.accesses:
        return True
    return all(isinstance(effect, Access) and _is_lds_load(effect) for effect in ir.effects)


def _is_lds_load(access: Access) -> bool:
    place = access.place
    return access.is_load and place.space is Space.LDS and place.per_lane and not place.is_flat


def _note(code: Code) -> Value:
    return code.load_once("ptr", code.field("record", "note"), align=8)


def _watchers(code: Code, location: Value | int) -> Value:
    """The set of observers that watch a location of the wave."""
    distance = lib.RUKH_INTEREST_DISTANCE + offset_of("interest", "watchers")
    return code.load("i8", code.at(code.at(WAVE, distance), location))


def tell_observers(code: Code) -> None:
    """Calls C if the instruction's note has an audience, or a location that is watched."""
    locations = code.field("heading", "locations", _note(code))
    hearers = code.load("i8", code.field("heading", "audience", _note(code)))
    for n in range(lib.RUKH_NOTED_LOCATIONS):
        location = code.load("i16", code.at(locations, n, "i16"))
        hearers = code.or_(hearers, _watchers(code, code.zext(location, "i64")))
    with code.rarely(code.is_nonzero(hearers)):
        code.call_plainly("observe", kind=code.zext(hearers, "i32"))
        is_paused = code.is_nonzero(code.load("i32", code.field("thread", "is_paused")))
        with code.leaving_if(is_paused, likely=False):
            code.leave(lib.RUKH_AT_OBSERVER)


def _word_of_interest(name: str) -> Node:
    location = (lib.RUKH_INTEREST_DISTANCE + offset_of("interest", name)) // 4
    return intern(Op.SCALAR, Type.I32, (const(Type.I32, location),))


def _lanes_of_interest(ir: IrBlock) -> Node:
    """The set of lanes that load from outside the part of LDS that the observers ignore."""
    start, end = _word_of_interest("ignored_start"), _word_of_interest("ignored_end")
    outside = FALSE
    for access in ir.accesses:
        offset = access.place.offset
        last = plus(offset, access.size - 1)
        is_inside = invert(build(Op.ULT, Type.BIT, offset, start))
        for address in offset, last:  # the latter alone may have wrapped round
            is_inside = build(Op.AND, Type.BIT, is_inside, build(Op.ULT, Type.BIT, address, end))
        strays = build(Op.AND, Type.BIT, access.place.mask, invert(is_inside))
        outside = build(Op.OR, Type.BIT, outside, strays)
    return build(Op.BALLOT, ir.bits_type.type, outside)


def leave_if_wanted(function: Function, code: Code, ir: IrBlock, instrumented: str) -> None:
    """Jumps to that label unless the bare version, `ir`, will do."""
    is_wanted = code.is_nonzero(_watchers(code, lib.RUKH_INSTRUMENTED))
    if not ir.accesses:
        with code.leaving_if(is_wanted, likely=False):
            code.jump(instrumented)
        return
    is_ignorable = code.load("i8", code.field("heading", "is_ignorable", _note(code)))
    interest = code.at(WAVE, lib.RUKH_INTEREST_DISTANCE)
    end = code.load("i32", code.field("interest", "ignored_end", interest), align=4)
    is_wanted = code.or_(is_wanted, code.or_(code.is_zero(is_ignorable), code.is_zero(end)))
    outputs = [_lanes_of_interest(ir)]
    test = DenseBody(function, IrBlock(ir.wave_size), Writes({}, {}), outputs, None, {})
    stages, (lanes,) = test.lower()
    last, bare = test.codes[-1], code.new_label()
    last.branch(last.is_nonzero(lanes), instrumented, bare, likely=False)
    function.lines += stages + last.lines
    code.branch(is_wanted, instrumented, test.codes[0].entry)
    code.begin(bare)
