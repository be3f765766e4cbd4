"""The wait states that CDNA's matrix cores and dot products need.

The figures are those of LLVM 22's GCNHazardRecognizer and scheduling models, and of AMD's manuals.
"""

import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import lru_cache, partial
from typing import NamedTuple

from rukh.checks.static.footprint import AGPRS, VECTORS, VGPRS, Footprint, Unit
from rukh.checks.static.gcn import VALU_WRITES_EXEC, is_transcendental
from rukh.checks.static.rule import ANY, Registers, Rule, Turn, written_by
from rukh.targets import Target

_MFMA = re.compile(r"v_(?:mfma|smfmac)_(?:scale_)?\w+?_(\d+)x\d+x(\d+)_?(?:\d+b_)?(\w+)")
_NEVER_BESIDE_AN_MFMA = re.compile(r"v_dot|v_pk_\w+_[fb]32")
_AFTER_RESULTS = Turn(passes=0, delay=3)
_LONGEST = 19  # wait states. CDNA4 has figures of 20, but LLVM looks back no further than this.
_BF8 = 1  # the last of the 8-bit formats that `cbsz` and `blgp` choose
_READS_AGPR, _WRITES_AGPR = "v_accvgpr_read_b32", "v_accvgpr_write_b32"


class _Pipe(Enum):
    XDL = auto()
    SINGLE = auto()  # from CDNA3, products of floats have rules of their own
    DOUBLE = auto()


class _Product(NamedTuple):
    pipe: _Pipe
    passes: int


def _is_mfma(it: Footprint) -> bool:
    return it.name.startswith(("v_mfma_", "v_smfmac_")) and it.name != "v_mfma_ld_scale_b32"


def _is_dot(it: Footprint) -> bool:
    return it.name.startswith("v_dot")


def _is_double(it: Footprint) -> bool:
    return it.name.startswith("v_mfma_f64_")


def _result(it: Footprint) -> int:
    return it.writes if _is_mfma(it) else 0


def _addend(it: Footprint) -> int:
    """Matrix C. LLVM takes a sparse product's index for it, which is where C would be."""
    return it.operand("src2") & VECTORS if _is_mfma(it) else 0


def _factors(it: Footprint) -> int:
    if not _is_mfma(it):
        return 0
    return it.operand("src0") | it.operand("src1") | it.operand("src3") | it.operand("src4")


def _before_an_mfma(it: Footprint) -> int:
    """LLVM counts another MFMA as one wait state, but it has two passes or more. Tensile relies on
    that."""
    return it.wait_states + _is_mfma(it)


def _issue_time(it: Footprint) -> int:
    """In wait states, at the least."""
    return it.wait_states + is_transcendental(it)


def _other_vector_work(part: Registers) -> Registers:
    """Of the vector, memory and LDS instructions that are not matrix products."""
    return lambda it: (
        part(it) & VECTORS if (it.unit is Unit.VALU or it.is_memory) and not _is_mfma(it) else 0
    )


class _Unified:
    """From CDNA2, whose matrix cores can use any vector register."""

    def __init__(self, target: Target) -> None:
        self._has_pipes, self._is_longer = (
            target.mfma_timing != "cdna2",
            target.mfma_timing == "cdna4",
        )
        self._product = lru_cache(1 << 12)(self._classify)

    def _classify(self, it: Footprint) -> _Product:
        found = _MFMA.match(it.name)
        assert found
        side, depth, kind = int(found[1]), int(found[2]), found[3]
        if _is_double(it):
            return _Product(_Pipe.DOUBLE, 4 if side == 4 else 16 if self._is_longer else 8)
        passes = side // 2
        if self._has_pipes and side > 4 and (depth >= 8 or kind == "xf32"):
            is_8_bit = kind == "f8f6f4" and min(it.fields["cbsz"], it.fields["blgp"]) <= _BF8
            passes //= 1 if is_8_bit else 2
        return _Product(_Pipe.SINGLE if self._has_pipes and kind == "f32" else _Pipe.XDL, passes)

    def _until_written(self, cause: Footprint, _: Footprint) -> int:
        pipe, passes = self._product(cause)
        if pipe is _Pipe.DOUBLE:
            return 6 if passes == 4 else passes + 3
        if pipe is _Pipe.SINGLE:
            return passes + 2
        return passes + 3 + (self._is_longer and passes > 2)

    def _until_read(self, cause: Footprint, victim: Footprint) -> int:
        pipe, passes = self._product(cause)
        if pipe is _Pipe.DOUBLE and victim.is_memory:
            return 9 if passes == 4 else 18
        return self._until_written(cause, victim)

    def _until_overwritten(self, cause: Footprint, victim: Footprint) -> int:
        needed = self._until_written(cause, victim)
        return min(needed, 11) if _is_double(cause) else needed

    def _until_added_to(self, cause: Footprint, victim: Footprint) -> int:
        (pipe, passes), (next_pipe, next_passes) = self._product(cause), self._product(victim)
        if cause.writes == _addend(victim):  # it is forwarded
            if pipe is next_pipe is _Pipe.DOUBLE and passes == next_passes == 4:
                return 4
            return 2 if self._has_pipes and passes == 2 else 0
        if pipe is not _Pipe.XDL and next_pipe is _Pipe.XDL:
            return 0
        if pipe is _Pipe.DOUBLE:
            return 4 if passes == 4 else passes + 1
        if pipe is _Pipe.SINGLE:
            return passes
        if not self._has_pipes:
            return passes + (next_pipe is _Pipe.DOUBLE)
        return passes + 1 + (self._is_longer and (passes > 2 or next_pipe is _Pipe.XDL))

    def _slowly_read_addend(self, it: Footprint) -> int:
        addend = _addend(it)
        return addend if addend and self._product(it).pipe is _Pipe.XDL else 0

    def _turn(self, it: Footprint) -> Turn | None:
        if _is_mfma(it):
            return Turn(self._product(it).passes)
        return _AFTER_RESULTS if self._has_pipes and _NEVER_BESIDE_AN_MFMA.match(it.name) else None

    def rules(self) -> Iterator[Rule]:
        after_mfma = partial(Rule, reach=_LONGEST, counts=_issue_time, turn=self._turn)
        reads, writes = (
            _other_vector_work(lambda it: it.reads),
            _other_vector_work(lambda it: it.writes),
        )
        yield Rule(
            "an MFMA reads {register} after a vector instruction writes it",
            lambda it: (
                it.writes if it.unit is Unit.VALU and not (_is_mfma(it) or _is_dot(it)) else 0
            ),
            lambda it: it.reads if _is_mfma(it) else 0,
            2,
            _after_vector_write,
            counts=_before_an_mfma,
        )
        for what, victim, needs in (
            ("an MFMA adds to {register}", _addend, self._until_added_to),
            ("an MFMA multiplies {register}", _factors, self._until_written),
            ("{register} is read", reads, self._until_read),
            ("{register} is overwritten", writes, self._until_overwritten),
        ):
            yield after_mfma(f"{what} after an MFMA writes it", _result, victim, needs=needs)
        yield after_mfma(
            "{register} is overwritten after an MFMA reads it as its addend",
            self._slowly_read_addend,
            writes,
            needs=lambda cause, _: self._product(cause).passes - 1,
        )
        yield Rule(
            "a double-precision FMA follows a double-precision MFMA",
            lambda it: ANY * _is_double(it),
            lambda it: ANY * (it.name in ("v_fma_f64", "v_fmac_f64")),
            2,
        )
        yield Rule(
            "{register} is used after a dot product writes it",
            lambda it: it.writes if _is_dot(it) else 0,
            _other_vector_work(lambda it: it.reads | it.writes),
            3,
            _after_dot,
        )


def _after_vector_write(cause: Footprint, victim: Footprint) -> int:
    """A scaled MFMA is two instructions, of which the first reads only the scales."""
    scales = victim.operand("src3") | victim.operand("src4")
    return 1 if victim.name.startswith("v_mfma_scale_") and not cause.writes & scales else 2


def _after_dot(cause: Footprint, victim: Footprint) -> int:
    factors = victim.operand("src0") | victim.operand("src1")
    return 3 if cause.name != victim.name or cause.writes & factors else 0


def _separate_rules() -> Iterator[Rule]:
    """For CDNA1, whose matrix cores write only AGPRs."""

    def passes(it: Footprint) -> int:
        found = _MFMA.match(it.name)
        assert found
        return int(found[1]) // 2

    def reads_agpr(it: Footprint) -> int:
        return it.reads if it.name == _READS_AGPR else 0

    def writes_agpr(it: Footprint) -> int:
        return it.writes if it.name == _WRITES_AGPR else 0

    def unless_forwarded(needed: int, part: Registers) -> Callable[[Footprint, Footprint], int]:
        return lambda cause, victim: 0 if cause.writes == part(victim) else needed

    yield Rule(
        "a matrix core reads {register} after a vector instruction writes it",
        written_by(Unit.VALU, VGPRS),
        lambda it: it.reads if _is_mfma(it) or it.name == _WRITES_AGPR else 0,
        2,
        counts=_before_an_mfma,
    )
    for what, victim, needs in (
        ("an MFMA adds to {register}", _addend, unless_forwarded(2, _addend)),
        ("an MFMA multiplies {register}", _factors, None),
        ("{register} is read", reads_agpr, lambda cause, _: passes(cause) + 2),
        ("{register} is overwritten", writes_agpr, lambda cause, _: passes(cause) - 1),
    ):
        yield Rule(
            f"{what} after an MFMA writes it", _result, victim, _LONGEST if needs else 4, needs
        )
    for what, victim, needed in (
        ("an MFMA adds to {register}", _addend, 1),
        ("an MFMA multiplies {register}", _factors, 3),
        ("{register} is read", reads_agpr, 3),
    ):
        yield Rule(f"{what} after v_accvgpr_write", writes_agpr, victim, needed)
    yield Rule(
        "{register} is overwritten after an MFMA reads it as its addend",
        lambda it: _addend(it) & AGPRS,
        writes_agpr,
        _LONGEST,
        lambda cause, _: passes(cause) - 3,
    )
    yield Rule(
        "a memory instruction reads {register} after v_accvgpr_read",
        lambda it: it.writes if it.name == _READS_AGPR else 0,
        lambda it: it.reads if it.is_memory else 0,
        2,
    )


def rules(target: Target) -> Iterator[Rule]:
    if not target.mfma_timing:
        return
    is_separate = target.agprs == "separate"
    yield Rule(
        "a matrix core's instruction follows a vector instruction that writes exec",
        VALU_WRITES_EXEC,
        lambda it: it.exec if _is_mfma(it) or (is_separate and it.name == _WRITES_AGPR) else 0,
        4,
    )
    yield from _separate_rules() if is_separate else _Unified(target).rules()
