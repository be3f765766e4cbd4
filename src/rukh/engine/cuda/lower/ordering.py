"""Barriers, and the fences that let workgroups see one another's stores in order."""

from collections.abc import Iterable

from rukh.analysis.decode_cache import DecodedInstruction
from rukh.analysis.graph import Graph
from rukh.analysis.hints import ir_of
from rukh.analysis.loops import Structure
from rukh.engine.cuda.lower.warp import Warp
from rukh.ir.block import Access, Action, Counter, Event, Fence, IrBlock, Space
from rukh.llvm.emitter import ALWAYS, NEVER, DoWhile, Operand, Value

FENCE = "fence.acq_rel.sys;"


def _global_accesses(blocks: Iterable[IrBlock]) -> list[Access]:
    return [each for ir in blocks for each in ir.accesses if each.place.space is Space.GLOBAL]


def _is_sampling(access: Access) -> bool:
    return access.action is Action.ATOMIC or (access.coherent and access.is_load)


def may_spin(structure: Structure) -> bool:
    """Whether a loop reads global memory in a way by which it could wait for another wave."""
    for ir in filter(None, map(ir_of, structure.instructions_in_loops())):
        for access in _global_accesses([ir]):
            if ir.usage.writes and (_is_sampling(access) or access.may_carry_flags):
                return True
    return False


class Fences:
    """Decides where the card needs a fence.

    AMD's code releases by waiting for its stores, and has cache controls around every barrier.
    A fence costs the card a microsecond, so one is made only where another workgroup could tell:
    between such a wait and the next store, and at an invalidation that follows a coherent read.

    Three flags follow that. LLVM works most of them out.
    """

    def __init__(self, graph: Graph) -> None:
        accesses = _global_accesses(graph.blocks())
        self.communicates = any(a.coherent or _is_sampling(a) for a in accesses)
        everything = [access for ir in graph.blocks() for access in ir.accesses]
        self._reads_lds = any(access.place.space is Space.LDS for access in everything)
        self._stores = not all(access.is_load for access in accesses)

    def _fence_if(self, warp: Warp, flag: str) -> None:
        with warp.rarely(warp.read(flag, "i1")):
            warp.effect(FENCE)
        warp.write(flag, NEVER)

    def before(self, warp: Warp, ir: IrBlock) -> None:
        accesses = _global_accesses([ir])
        if not all(access.is_load for access in accesses):
            self._fence_if(warp, "releasing")
            warp.write("stored", ALWAYS)
        if any(map(_is_sampling, accesses)):
            warp.write("sampled", ALWAYS)
        if Fence.ACQUIRE in ir.fences and self.communicates:
            self._fence_if(warp, "sampled")
        if Counter.LDS in ir.waits and ir.waits[Counter.LDS].node.constant == 0 and self._reads_lds:
            warp.sync()  # a flag in LDS may have been read, and now what it guards will be
        if self._releases(ir):
            flags = [warp.read(flag, "i1") for flag in ("stored", "releasing")]
            warp.write("releasing", warp.or_(*flags))
            warp.write("stored", NEVER)
        if ir.exit in (Event.BARRIER, Event.WAIT) and self.communicates and self._stores:
            warp.write("stored", ALWAYS)  # by another wave, for which this one may release
            warp.write("releasing", ALWAYS)

    def _releases(self, ir: IrBlock) -> bool:
        allowed = ir.waits.get(Counter.VECTOR_STORES)
        if allowed is None or allowed.node.constant != 0:
            return Fence.RELEASE in ir.fences
        # Before gfx10 one counter serves loads too, so most waits have nothing to do with stores.
        return Counter.VECTOR_LOADS not in ir.waits or self.communicates


class Barriers:
    """Lowers barriers. A split one whose halves are close together is the card's own. Otherwise
    each wave counts its signals in shared memory, after the LDS."""

    BYTES = 4 * 32 + 16  # a count for each wave, and the highest

    def __init__(self, graph: Graph) -> None:
        self.are_counted = any(self._is_apart(graph, inst) for inst in graph.insts.values())

    @staticmethod
    def _is_apart(graph: Graph, inst: DecodedInstruction) -> bool:
        ir = ir_of(inst)
        if ir is None or ir.exit is not Event.SIGNAL:
            return bool(ir and ir.exit is Event.SIGNAL_IS_FIRST)
        while inst.next in graph.insts and inst.next not in graph.leaders:
            inst = graph.insts[inst.next]
            if (ir := ir_of(inst)) is None or ir.exit:
                break
        return ir is None or ir.exit is not Event.WAIT

    def _slot(self, warp: Warp, number: Operand) -> Value:
        first = warp.add(warp.lds(), warp.parameter("lds_bytes"))
        return warp.add(first, warp.shl(number, 2))

    def _set(self, warp: Warp, slot: Operand, count: Operand) -> None:
        text = "fence.acq_rel.cta; bar.warp.sync -1; st.volatile.shared.u32 [$0], $1;"
        warp.effect(text, "=rr", self._slot(warp, slot), count)

    def begin(self, warp: Warp) -> None:
        if self.are_counted:
            is_absent = warp.compare("uge", warp.shl(warp.thread, 5), warp.special("ntid.x"))
            self._set(warp, warp.thread, warp.select(is_absent, -1, 0))
            self._set(warp, 32, 0)
            warp.effect("bar.sync 0;")

    def end(self, warp: Warp) -> None:
        if self.are_counted:
            self._set(warp, warp.wave, -1)

    def signal(self, warp: Warp) -> Value:
        """Arrives at the barrier, and gives whether the wave is the first."""
        if not self.are_counted:
            return NEVER
        count = warp.add(warp.read("signals"), 1)
        warp.write("signals", count)
        text = "atom.shared.max.u32 $0, [$1], $2;"
        (highest,) = warp.effect(text, "r=rr", self._slot(warp, 32), count)
        self._set(warp, warp.wave, count)
        return warp.any([warp.compare("ult", highest, count)])

    def wait(self, warp: Warp) -> None:
        if not self.are_counted:
            warp.sync("bar.sync 0;")
            return
        loop = DoWhile(warp)
        stop_if_told(warp)
        text = "ld.volatile.shared.u32 $0, [$1]; fence.acq_rel.cta;"
        (count,) = warp.effect(text, "r=r", self._slot(warp, warp.thread))
        loop.repeat_if(warp.any([warp.compare("ult", count, warp.read("signals"))]))


def _stop_flag(warp: Warp, load: str) -> Value:
    return warp.effect(f"{load}.global.u32 $0, [$1];", "r=l", warp.parameter("control", "l"))[0]


def _leave_if(warp: Warp, flag: Value) -> None:
    with warp.leaving_if(warp.any([warp.is_nonzero(flag)]), likely=False):
        warp.do("ret void")


def stop_if_told(warp: Warp) -> None:
    _leave_if(warp, _stop_flag(warp, "ld.volatile"))


def note_whether_stopped(warp: Warp) -> None:
    """A wave that starts after a failure must have no effect. It need not wait to learn of one
    until it is about to have any, which is when it calls `leave_if_stopped`."""
    warp.write("stopped", _stop_flag(warp, "ld"))


def leave_if_stopped(warp: Warp) -> None:
    _leave_if(warp, warp.read("stopped"))
