"""Putting a kernel's failure into words."""

from collections.abc import Collection
from dataclasses import dataclass

from rukh.engine import Fault, Outcome, Permission
from rukh.errors import KernelError
from rukh.hsa import Allocation, HsaError, MemoryFault
from rukh.hsa.memory import GUARD_BYTES
from rukh.vgpu import QueueFailure

_TRAPS = {2: "an assertion failed, or the kernel aborted", 3: "a breakpoint"}


@dataclass(frozen=True)
class KernelSite:
    name: str
    base: int  # where its code object is loaded


def explain(
    reported: HsaError | MemoryFault,
    details: QueueFailure | None,
    site: KernelSite | None,
    allocations: Collection[Allocation],
) -> KernelError:
    """`reported` is all that a real driver says; a virtual one has `details` too."""
    if details is None or site is None:
        address = reported.address if isinstance(reported, MemoryFault) else None
        return KernelError(str(reported), address=address)
    fault = details.fault
    if fault is None:
        message = f"kernel {site.name} could not start: {details.reason or reported}"
        return KernelError(message, kernel=site.name)
    if fault.outcome is Outcome.ENGINE_ERROR:
        message = f"the engine failed on kernel {site.name}: {fault.reason}"
        return KernelError(message, kernel=site.name)

    accessed = fault.outcome in (Outcome.MEMORY_FAULT, Outcome.LDS_FAULT, Outcome.SCRATCH_FAULT)
    # A wild jump can take the pc below the code object.
    pc = fault.pc - site.base if fault.pc >= site.base else fault.pc
    instruction = f": {fault.instruction}" if fault.instruction else ""
    return KernelError(
        f"{_what_happened(fault, allocations)}\n"
        f"  kernel {site.name}, pc {pc:#x}{instruction}\n"
        f"  workgroup {tuple(fault.group)}, wave {fault.wave}, lane {fault.lane}",
        kernel=site.name,
        pc=pc,
        workgroup=tuple(fault.group),
        wave=fault.wave,
        lane=fault.lane,
        address=fault.address if accessed else None,
    )


def _what_happened(fault: Fault, allocations: Collection[Allocation]) -> str:
    match fault.outcome:
        case Outcome.MEMORY_FAULT:
            place = _place(fault.address, allocations)
            return f"memory fault: {_access(fault)} at {fault.address:#x}, {place}"
        case Outcome.LDS_FAULT:
            return f"LDS fault: {_access(fault)} at offset {fault.address}, past the group's LDS"
        case Outcome.SCRATCH_FAULT:
            return (
                f"scratch fault: {_access(fault)} at offset {fault.address}, past the lane's "
                "scratch: a private array was overrun, or the stack is too small"
            )
        case Outcome.TRAP:
            meaning = f": {_TRAPS[fault.code]}" if fault.code in _TRAPS else ""
            return f"trap {fault.code}{meaning}"
        case _:
            return f"illegal instruction: {fault.reason}"


def _access(fault: Fault) -> str:
    if fault.permission & Permission.EXECUTE:
        return "instruction fetch"
    return f"{fault.bytes}-byte {'write' if fault.permission & Permission.WRITE else 'read'}"


def _place(address: int, allocations: Collection[Allocation]) -> str:
    def distance(allocation: Allocation) -> int:
        return max(allocation.address - address, address - allocation.address - allocation.size)

    nearest = min(allocations, key=distance, default=None)
    if nearest is None or distance(nearest) > GUARD_BYTES:
        return "which is not near any allocation"
    if address < nearest.address:
        return f"{distance(nearest)} bytes before the start of a {nearest.size}-byte allocation"
    if distance(nearest) >= 0:
        return f"{distance(nearest)} bytes past the end of a {nearest.size}-byte allocation"
    return f"{address - nearest.address} bytes into a {nearest.size}-byte allocation"
