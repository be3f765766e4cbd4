"""Lets a dispatch run on the CPU engine while VRAM is on the card."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from rukh.engine.cuda._native import ffi
from rukh.engine.protocols import MemoryServer

if TYPE_CHECKING:
    from rukh.engine.cuda.kernel import CudaKernel
    from rukh.engine.cuda.space import CudaSpace


class _Router:
    """Serves each access where its memory is. Scratch instructions use the host's pages whatever
    happens, so other accesses to the dispatch's scratch must go there too."""

    def __init__(self, space: "CudaSpace", scratch: range) -> None:
        self._space, self._scratch = space, scratch

    def _server_of(self, address: int) -> MemoryServer:
        self._space.memory.give_way()
        return self._space.host if address in self._scratch else self._space

    def read_some(self, address: int, size: int) -> bytes:
        return self._server_of(address).read_some(address, size)

    def write(self, address: int, data: bytes) -> None:
        self._server_of(address).write(address, data)

    def atomic(self, address: int, size: int, operand: int, expected: int | None) -> int:
        return self._server_of(address).atomic(address, size, operand, expected)


@contextmanager
def detoured(kernel: "CudaKernel", dispatch: Any) -> Iterator[None]:
    """To be left once the dispatch has ended. Clear its `detour` if VRAM is held on the host."""
    space, first = kernel.space, dispatch.scratch_address
    size = dispatch.scratch_waves * dispatch.scratch_wave_bytes
    router = _Router(space, range(first, first + size))
    kernel.fetch_preloaded(dispatch)
    with (
        space.memory.kept_on_host(space.host_addresses(first, size)),
        closing(space.engine.cpu.served_space(router)) as served,
    ):
        dispatch.detour = ffi.cast("rukh_space *", served.pointer)
        try:
            yield
        finally:
            dispatch.detour = ffi.NULL
    if served.error:
        raise served.error
