"""The processor that the CPU engine generates code for, and how LLVM is set up for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import llvmlite.binding as llvm

from rukh.errors import RukhError
from rukh.llvm.backend import lock, target
from rukh.settings import HostCode

# LLVM's names for the levels of x86-64, with the vector extensions that each needs.
_AVX2 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_LEVELS = {HostCode.AVX2: ("x86-64-v3", _AVX2), HostCode.AVX512: ("x86-64-v4", _AVX512)}


def architectures_levels() -> tuple[HostCode, ...]:
    """The levels that processors of this architecture can have, the widest first."""
    if llvm.get_process_triple().startswith("x86_64"):
        return HostCode.AVX512, HostCode.AVX2, HostCode.BASELINE
    return (HostCode.BASELINE,)


class Host(NamedTuple):
    triple: str
    cpu: str
    features: str

    @classmethod
    def chosen(cls, code: HostCode) -> "Host":
        """This processor, or a lesser one whose code it can run."""
        features = llvm.get_host_cpu_features()
        native = cls(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten())
        if code is HostCode.NATIVE:
            return native
        if lacking := native.lacks(code):
            raise RukhError(f"RUKH_HOST_CODE is {code}, but this processor lacks {lacking[0]}")
        return cls.at_level(code)

    @classmethod
    def at_level(cls, level: HostCode) -> "Host":
        """Any processor of this architecture and that level, which this one may be below."""
        triple = llvm.get_process_triple()
        if level is HostCode.BASELINE:
            return cls(triple, "x86-64" if triple.startswith("x86_64") else "generic", "")
        cpu, needed = _LEVELS[level]
        return cls(triple, cpu, ",".join(f"+{name}" for name in needed))

    def lacks(self, level: HostCode) -> list[str]:
        """The features that code of that level needs, and this processor does not have."""
        needed = _LEVELS[level][1] if level in _LEVELS else ()
        return [name for name in needed if not self.has(name)]

    @property
    def levels(self) -> list[HostCode]:
        """Those whose code it can run, the widest first."""
        return [level for level in architectures_levels() if not self.lacks(level)]

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def machine(self) -> llvm.TargetMachine:
        # Left to itself, LLVM clears the upper halves of registers that the shim has just restored.
        features = self.features + (",-vzeroupper" if self.triple.startswith("x86_64") else "")
        return target(self.triple).create_target_machine(self.cpu, features, 2, "pic", "small")

    @contextmanager
    def generating_code(self) -> Iterator[None]:
        """Sets LLVM's options for this host's code.

        With AVX-512, LLVM 22's peephole pass folds a load that zeroes masked lanes into any user
        with the same mask. If that moves values between lanes, it gets the memory for the zeros.
        Strength reduction takes a third of the time, and our loops' addresses have no need of it.
        """
        options = ["-disable-lsr", *(["-disable-peephole"] if self.has("avx512f") else [])]
        with lock:  # the options belong to the whole process
            for option in options:
                llvm.set_option("rukh", f"{option}=1")
            try:
                yield
            finally:
                for option in options:
                    llvm.set_option("rukh", f"{option}=0")
