"""The value profile of a segment: what waves held as they entered it (`native/value_profile.c`)."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

from rukh.analysis.affine import Steps, steps_between
from rukh.engine.cpu._native import ffi, lib
from rukh.engine.cpu.lower.chunks import CHUNK
from rukh.engine.cpu.regions.facts import VGPRS, Fact
from rukh.ir.block import Active
from rukh.ir.locations import FIRST_VECTOR, members

_KINDS: dict[Active, int] = {
    Active.ALL: lib.RUKH_ALL_LANES,
    Active.SOME: lib.RUKH_SOME_LANES,
    Active.NONE: lib.RUKH_NO_LANES,
}
# A word in the first sample, in the latest, and with every bit flipped that has ever differed.
Examples = tuple[int, int, int]


class Waves:
    """The waves that came with one kind of exec."""

    def __init__(self, native: Any, kind: int) -> None:
        self._native, self._own, self._wave_size = native, native.waves[kind], native.wave_size
        own = native.registers[kind * native.count : (kind + 1) * native.count]
        self._registers = {FIRST_VECTOR + register.number: register for register in own}
        self._steps: dict[int, Steps | None] = {}
        self.passed: int = max(self._own.passed, self._own.taken)
        self.execs: list[int] = list(self._own.execs)[: self._own.taken]
        self.most_lanes: int = self._own.most_lanes

    @cached_property
    def share_of_chunks(self) -> float:
        """How many of a wave's chunks had an active lane, on average, as a fraction."""
        firsts = range(0, self._wave_size, CHUNK)
        busy = sum(bool(bits >> first & 2**CHUNK - 1) for bits in self.execs for first in firsts)
        return busy / len(firsts) / len(self.execs)

    @cached_property
    def share_of_lanes(self) -> float:
        active: float = sum(map(int.bit_count, self.execs)) / self._wave_size
        return active / len(self.execs)

    def scalar(self, location: int) -> Examples | None:
        if location >= lib.RUKH_PROFILED_SCALARS:
            return None
        word = self._own.scalars[location]
        return word, self._own.latest_scalars[location], word ^ self._own.varied[location]

    def origin(self, location: int, fact: Fact) -> Examples | None:
        """What a register's origin was, by that fact."""
        if (register := self._registers.get(location)) is None:
            return None
        lane = next(members(self._own.first_exec or 1))
        first = (register.words[lane] - fact.steps[lane]) % 2**32
        latest = (first + register.latest_change) % 2**32
        return first, latest, ~first % 2**32 if register.moved else first

    def steps(self, location: int) -> Steps | None:
        """Those of all a register's lanes, if they never changed."""
        if location not in self._steps:
            register, self._steps[location] = self._registers.get(location), None
            if register is not None and not register.irregular:
                self._steps[location] = steps_between(ffi.unpack(register.words, self._wave_size))
        return self._steps[location]

    def is_regular_where_active(self, location: int) -> bool:
        register = self._registers.get(location)
        return register is not None and not register.irregular_where_active

    def is_uniform_where_active(self, location: int) -> bool:
        register = self._registers.get(location)
        return register is not None and not register.diverged

    def summary(self) -> Hashable:
        """All that speculation goes by. More samples change it only if they bring news."""
        registers = [
            (each.irregular, each.irregular_where_active, each.moved, each.diverged)
            for each in self._registers.values()
        ]
        return (
            self.most_lanes,
            *registers,
            *((bool(bits), bits > 0xFFFF) for bits in self._own.varied),
        )


def _holding(data: bytes) -> Any:
    count = (len(data) - ffi.sizeof("rukh_value_profile")) // ffi.sizeof("rukh_register_profile")
    native = ffi.new("rukh_value_profile *", {"registers": count})
    ffi.memmove(native, data, len(data))
    return native


class ValueProfile:
    """Samples add up, so a speculation that has once been wrong is not made again."""

    def __init__(self, native: Any) -> None:
        self.native = native

    @classmethod
    def empty(cls, wave_size: int, live: int) -> "ValueProfile":
        registers = [{"number": at - FIRST_VECTOR} for at in members(live & VGPRS)]
        fields = {"wave_size": wave_size, "count": len(registers)}
        return cls(ffi.new("rukh_value_profile *", fields | {"registers": registers * len(_KINDS)}))

    @classmethod
    def from_bytes(cls, data: bytes) -> "ValueProfile":
        return cls(_holding(data))

    def to_bytes(self) -> bytes:
        copy = ffi.new("char[]", ffi.sizeof(self.native[0]))
        lib.rukh_value_profile_copy(self.native, copy, len(copy))
        return bytes(ffi.buffer(copy))

    def waves(self) -> dict[Active, Waves]:
        """A snapshot, for the kinds of exec that were seen."""
        native = _holding(self.to_bytes())
        return {
            active: Waves(native, kind)
            for active, kind in _KINDS.items()
            if native.waves[kind].taken
        }
