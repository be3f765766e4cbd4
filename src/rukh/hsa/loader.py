"""Placing a code object in a GPU's memory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from rukh.codeobj.code_object import CodeObject
from rukh.codeobj.descriptor import KernelDescriptor
from rukh.codeobj.metadata import KernelMetadata
from rukh.errors import CodeObjectError
from rukh.hsa.agent import GpuAgent
from rukh.hsa.memory import Allocation, Memory
from rukh.hsa.status import HsaError, Status
from rukh.kfd import Client
from rukh.kfd.abi import PAGE_BYTES

MAX_IMAGE_BYTES = 4 << 30
_SHN_ABS = 0xFFF1


class InvalidCodeObject(HsaError, CodeObjectError):
    """Both, so that callers of the runtime get a status and users one kind of error."""


@contextmanager
def reading(status: Status = Status.INVALID_CODE_OBJECT) -> Iterator[None]:
    try:
        yield
    except InvalidCodeObject:
        raise
    except CodeObjectError as error:
        raise InvalidCodeObject(str(error), status) from error


@dataclass(frozen=True)
class KernelSymbol:
    address: int  # of the descriptor: a dispatch packet's `kernel_object`
    metadata: KernelMetadata
    descriptor: KernelDescriptor


@dataclass(frozen=True, eq=False)
class Executable:
    """Freeing its allocation unloads it."""

    code: CodeObject
    allocation: Allocation

    def kernel(self, name: str) -> KernelSymbol:
        with reading():
            if name in self.code.kernel_names:
                metadata = self.code.kernel(name)
                descriptor = self.code.descriptor(metadata.symbol)
                address = self.allocation.address + self.code.symbols[metadata.symbol].value
                return KernelSymbol(address, metadata, descriptor)
        raise HsaError(f"there is no kernel {name!r}", Status.INVALID_SYMBOL_NAME)


def load(
    client: Client, memory: Memory, agent: GpuAgent, code: CodeObject, externals: Mapping[str, int]
) -> Executable:
    """`externals` has addresses for what the code object uses but does not define.

    The caller must invalidate the GPU's caches before the code runs.
    """
    if not code.target.runs_on(agent.isa):
        raise InvalidCodeObject(
            f"the code object is for {code.target}, but the GPU is {agent.isa}",
            Status.INCOMPATIBLE_ARGUMENTS,
        )
    if code.memory_bytes > MAX_IMAGE_BYTES:
        raise InvalidCodeObject(
            f"the code object takes {code.memory_bytes:,} bytes of memory; "
            f"the limit is {MAX_IMAGE_BYTES:,}",
            Status.INVALID_CODE_OBJECT,
        )
    # The spare page is for instruction prefetch, which runs past the last kernel's end.
    allocation = memory.allocate(agent.shared_pool, code.memory_bytes + PAGE_BYTES, executable=True)
    base = allocation.address
    try:
        # The driver's new pages are zero, which is all that the rest of each segment needs.
        for segment in code.segments:
            client.write(base + segment.address, segment.data)
        with reading():
            for relocation in code.relocations:
                symbol = relocation.symbol
                if not symbol.defined and symbol.name in externals:
                    symbol = symbol._replace(value=externals[symbol.name], section=_SHN_ABS)
                    relocation = replace(relocation, symbol=symbol)
                with reading(Status.VARIABLE_UNDEFINED):
                    client.write(base + relocation.address, relocation.patch(base))
    except BaseException:
        memory.free(allocation)
        raise
    return Executable(code, allocation)
