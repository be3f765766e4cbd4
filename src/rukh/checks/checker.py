"""Tells the checks about a GPU's arrays and code, and raises what they find."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rukh.checks.backtrace import PythonBacktrace
from rukh.checks.reporter import Reporter
from rukh.checks.shadow_map import Contents
from rukh.checks.state import Allocated, CheckerState
from rukh.errors import KernelError
from rukh.kfd.abi import PAGE_BYTES

if TYPE_CHECKING:  # a program on stock ROCr need not wait for it to load
    from rukh.hsa import Allocation, Executable

_FINDINGS_SHOWN = 10


class Checker:
    def __init__(self, state: CheckerState, reporter: Reporter, is_for_python: bool) -> None:
        """`is_for_python` is whether the program is this process, whose calls can be seen."""
        self._state, self._reporter, self._is_for_python = state, reporter, is_for_python
        self._held: dict[int, Allocation] = {}
        state.is_suppressed = reporter.is_suppressed

    def allocated(self, address: int, size: int, written: bool) -> None:
        reach = size + -size % PAGE_BYTES + PAGE_BYTES  # the runtime leaves a gap after it
        contents = Contents.WRITTEN if written else Contents.UNWRITTEN
        backtrace = PythonBacktrace.here() if self._is_for_python else None
        self._state.allocated(address, Allocated(size, reach, backtrace), contents)

    def launching(self, queue_address: int, index: int) -> None:
        self._state.operations.submitting(queue_address, index, PythonBacktrace.here())

    def loaded(self, executable: Executable) -> None:
        for segment in executable.code.segments:
            if segment.size and not segment.writable:
                address = executable.allocation.address + segment.address
                whole = Allocated(segment.size, segment.size, None)
                self._state.allocated(address, whole, Contents.CONSTANT)

    def to_free(self, dropped: Allocation | None) -> Iterator[Allocation]:
        """What to free now that an allocation is dropped; with none, all that is held back."""
        if dropped and not self._state.freed(dropped.address):
            yield dropped
        elif dropped:
            self._held[dropped.address] = dropped
        yield from map(self._held.pop, self._state.released(everything=not dropped))

    def error(self, failure: KernelError | None = None) -> KernelError | None:
        """For what has been found since the last call, and for the failure that it may explain."""
        findings = self._reporter.findings(self._state.take())
        if not findings:
            return failure
        parts = [str(finding) for finding in findings[:_FINDINGS_SHOWN]]
        if len(findings) > _FINDINGS_SHOWN:
            parts.append(f"and {len(findings) - _FINDINGS_SHOWN} more, in the error's `findings`")
        shown = [(it.symbol, it.here.pc) for it in findings[:_FINDINGS_SHOWN] if it.here]
        if failure and (failure.kernel, failure.pc) not in shown:
            parts.append(str(failure))
        first, here = findings[0], findings[0].here
        return KernelError(
            "\n\n".join(parts),
            kernel=first.symbol or None,
            pc=here.pc if here else None,
            workgroup=here.workgroup if here else None,
            wave=here.wave if here else None,
            lane=here.lane if here else None,
            address=first.address,
            findings=findings,
        )
