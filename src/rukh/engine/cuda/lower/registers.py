"""A wave's registers while one block is lowered. Between blocks they are in variables, which LLVM
turns into SSA values.

A scalar is kept both as a word and as each thread's own bit of it, and a vector both with and
without its inactive lanes. LLVM drops whichever nothing reads. So lane masks stay predicates until
something wants their bits, and a temporary is never blended with what was there before.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from rukh.engine.cuda.lower.warp import Warp
from rukh.ir.locations import EXEC, VCC
from rukh.llvm.emitter import Value

_MASKS = {EXEC, EXEC + 1, VCC, VCC + 1}


class Scalar(NamedTuple):
    word: Value
    bit: Value
    is_mask: bool = False  # the bit is probably the cheaper of the two


class Vector(NamedTuple):
    active: Sequence[Value]  # for each half
    inactive: Sequence[Value]


class Registers:
    def __init__(self, warp: Warp) -> None:
        self._warp = warp
        self._scalars: dict[int, Scalar] = {}
        self._vectors: dict[int, Vector] = {}
        self._unsaved: dict[int, None] = {}  # in the order of writing
        self._under_this_exec: set[int] = set()  # vectors whose active lanes have a variable
        self._written: set[int] = set()
        self._last_written: set[int] = set()  # by the latest alternative

    def scalar(self, slot: int) -> Scalar:
        if slot not in self._scalars:
            word = self._warp.read(f"s{slot}")
            bit = self._warp.read(f"p{slot}", "i1")
            self._scalars[slot] = Scalar(word, bit, slot in _MASKS)
        return self._scalars[slot]

    def set_scalar(self, slot: int, value: Scalar) -> None:
        if slot - EXEC in self._warp.halves:
            self.save()
            self._vectors.clear()
            self._under_this_exec.clear()
        self._scalars[slot] = value
        self._unsaved[slot] = None

    def set_word(self, slot: int, word: Value) -> None:
        self.set_scalar(slot, Scalar(word, self._warp.own_bit(word)))

    def _load(self, prefix: str, location: int) -> list[Value]:
        names = (f"{prefix}{location}.{half}" for half in self._warp.halves)
        return [self._warp.read(name) for name in names]

    def _vector(self, location: int) -> Vector:
        if location not in self._vectors:
            merged = self._load("r", location)
            active = self._load("a", location) if location in self._under_this_exec else merged
            self._vectors[location] = Vector(active, merged)
        return self._vectors[location]

    def vector(self, location: int, inactive_too: bool = True) -> list[Value]:
        active, inactive = self._vector(location)
        if not inactive_too or location not in self._unsaved:
            return list(inactive if inactive_too else active)
        return [
            self._warp.select(self.scalar(EXEC + half).bit, active[half], inactive[half])
            for half in self._warp.halves
        ]

    def set_vector(self, location: int, values: Sequence[Value], inactive_too: bool = True) -> None:
        inactive = values if inactive_too else self._vector(location).inactive
        self._vectors[location] = Vector(values, inactive)
        self._unsaved[location] = None

    def save(self, active_too: bool = False) -> None:
        """Brings the variables up to date."""
        warp = self._warp
        for location in self._unsaved:
            if scalar := self._scalars.get(location):
                warp.write(f"s{location}", scalar.word)
                warp.write(f"p{location}", scalar.bit)
                continue
            active, merged = self._vectors[location].active, self.vector(location)
            self._vectors[location] = Vector(active, merged)
            for half in warp.halves:
                warp.write(f"r{location}.{half}", merged[half])
                if active_too:
                    warp.write(f"a{location}.{half}", active[half])
            (self._under_this_exec.add if active_too else self._under_this_exec.discard)(location)
        self._written.update(self._unsaved)
        self._unsaved.clear()

    def rename(self, old: Value, new: Value) -> None:
        """Replaces a value with an equal one, in the registers that are not yet saved."""
        for location in self._unsaved:
            if location in self._scalars and self._scalars[location].word == old:
                self._scalars[location] = self._scalars[location]._replace(word=new)
            elif location in self._vectors and old in self._vectors[location].active:
                active = [new if each == old else each for each in self._vectors[location].active]
                self._vectors[location] = self._vectors[location]._replace(active=active)

    def for_looking_ahead(self) -> "Registers":
        """A copy for computing later values early. It must never be saved."""
        copy = Registers(self._warp)
        copy._scalars, copy._vectors = dict(self._scalars), dict(self._vectors)
        copy._under_this_exec = set(self._under_this_exec)
        return copy

    @contextmanager
    def alternative(self) -> Iterator[None]:
        """One of several paths that start with everything saved. If they `meet` again, they must
        write the same registers, and not exec."""
        assert not self._unsaved
        before = dict(self._scalars), dict(self._vectors), set(self._under_this_exec), self._written
        self._written = set()
        with self._warp.aside():
            yield
            self.save(active_too=True)
        self._last_written = self._written
        self._scalars, self._vectors, self._under_this_exec, self._written = before

    def meet(self) -> None:
        self._written |= self._last_written
        self._under_this_exec |= self._last_written
        for location in self._last_written:
            self._scalars.pop(location, None)
            self._vectors.pop(location, None)
