"""Lowers global wave sync (GWS), on the card's copy of a cooperative launch's counters.

`engine/native/executor.h` says what their two words mean. A wave's first thread acts for it.
"""

from rukh.engine._native import lib
from rukh.engine.cuda.lower.ordering import FENCE, stop_if_told
from rukh.engine.cuda.lower.warp import Warp
from rukh.ir.block import Event
from rukh.ir.locations import GWS_RELEASES_ALL, GWS_TAKES
from rukh.llvm.emitter import ALWAYS, DoWhile, Operand, Value

_COUNT, _RELEASES = 0, 4  # the words' offsets


class _Counter:
    def __init__(self, warp: Warp, request: Value) -> None:
        self._warp = warp
        offset = warp.shl(warp.and_(request, lib.RUKH_GWS_COUNTERS - 1), 3)
        self._pointer = warp.add(warp.parameter("gws", "l"), warp.zext(offset, "i64"))

    def load(self, word: int) -> Value:
        text = "ld.acquire.gpu.global.u32 $0, [$1+$2];"
        return self._warp.from_thread(self._warp.effect(text, "r=ln", self._pointer, word)[0], 0)

    def update(self, name: str, word: int, when: Value, *operands: Operand) -> Value:
        warp, listed = self._warp, ", ".join(f"${4 + n}" for n in range(len(operands)))
        text = f"mov.b32 $0, 0; @$1 atom.acq_rel.gpu.global.{name} $0, [$2+$3], {listed};"
        given = warp.both(when, warp.is_zero(warp.thread)), self._pointer, word, *operands
        return warp.from_thread(warp.effect(text, f"r=bln{'r' * len(operands)}", *given)[0], 0)

    def release_all(self, when: Value, count: Operand) -> None:
        self.update("exch.b32", _COUNT, when, count)
        self.update("add.u32", _RELEASES, when, 1)

    def wait(self, releases: Value, waits: Value, takes: bool) -> None:
        """Until there has been another release; or, if it `takes`, until it has taken one."""
        warp, loop = self._warp, DoWhile(self._warp)
        stop_if_told(warp)
        if takes:
            count = self.load(_COUNT)
            tries = warp.both(waits, warp.compare("sgt", count, 0))
            seen = self.update("cas.b32", _COUNT, tries, count, warp.sub(count, 1))
            waits = warp.both(waits, warp.negate(warp.both(tries, warp.compare("eq", seen, count))))
        loop.repeat_if(warp.both(waits, warp.compare("eq", self.load(_RELEASES), releases)))


def use_counter(warp: Warp, event: Event, request: Value, count: Value) -> None:
    counter = _Counter(warp, request)
    warp.effect(FENCE)
    warp.sync()
    releases = counter.load(_RELEASES)
    if event is Event.GWS_INIT:
        counter.release_all(ALWAYS, count)
    elif event is Event.GWS_BARRIER:
        # `dec` starts the next round at zero, but also if this round's count is above the next's.
        is_above = warp.compare("sgt", counter.load(_COUNT), count)
        subtracted = counter.update("add.u32", _COUNT, is_above, -1)
        wrapped = counter.update("dec.u32", _COUNT, warp.negate(is_above), count)
        is_last = warp.is_zero(warp.select(is_above, subtracted, wrapped))
        counter.update("exch.b32", _COUNT, warp.both(is_last, is_above), count)
        counter.update("add.u32", _RELEASES, is_last, 1)
        counter.wait(releases, warp.negate(is_last), takes=False)
    else:
        counter.update(
            "add.u32", _COUNT, warp.is_zero(warp.and_(request, GWS_TAKES | GWS_RELEASES_ALL)), count
        )
        counter.release_all(warp.test(request, GWS_RELEASES_ALL), 0)
        counter.wait(releases, warp.test(request, GWS_TAKES), takes=True)
    warp.effect(FENCE)
