"""Putting a kernel's failure into words."""

from collections.abc import Collection

from rukh.codeobj.names import shown_name
from rukh.engine import Outcome
from rukh.errors import KernelError, KernelTimeoutError
from rukh.hsa import Allocation, HsaError, MemoryFault
from rukh.vgpu import Extent, KernelSymbol, QueueFailure, describe_fault


def explain(
    reported: HsaError | MemoryFault,
    details: QueueFailure | None,
    site: KernelSymbol | None,
    allocations: Collection[Allocation],
) -> KernelError:
    """`reported` is all that a real driver says; a virtual one has `details` too."""
    if details is None or site is None:
        address = reported.address if isinstance(reported, MemoryFault) else None
        return KernelError(str(reported), address=address)
    fault = details.fault
    if fault is None:
        message = f"kernel {shown_name(site.name)} could not start: {details.reason or reported}"
        return KernelError(message, kernel=site.name)
    extents = [Extent(allocation.address, allocation.size) for allocation in allocations]
    message = describe_fault(fault, site, extents)
    if fault.outcome is Outcome.ENGINE_ERROR:
        return KernelError(message, kernel=site.name)

    accessed = fault.outcome in (Outcome.MEMORY_FAULT, Outcome.LDS_FAULT, Outcome.SCRATCH_FAULT)
    return KernelError(
        message,
        kernel=site.name,
        pc=site.offset_of(fault.pc),
        workgroup=tuple(fault.group),
        wave=fault.wave,
        lane=fault.lane,
        address=fault.address if accessed else None,
    )


def with_findings(timeout: KernelTimeoutError, found: KernelError | None) -> KernelTimeoutError:
    """The timeout, followed by what the checks found before it, which may be why it came."""
    if found is None:
        return timeout
    both = KernelTimeoutError(f"{timeout}\n\n{found}")
    vars(both).update(vars(timeout), findings=found.findings)
    return both
