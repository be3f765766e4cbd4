"""The NVIDIA card, through its driver."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from rukh.engine.cuda._native import ffi
from rukh.errors import RukhError

try:
    from cuda.bindings import driver
except ImportError:
    raise RukhError("the cuda engine needs NVIDIA's bindings: pip install 'rukh[cuda]'") from None

cu = driver
_LEAST_CAPABILITY = 8, 0  # for bf16 on tensor cores
_LOG_BYTES = 4096
_PORTABLE_AND_MAPPED = 3
_STAGED_BYTES = 4 << 20

# Takes the host's address of a piece of a copy, its offset in the copy, and its length.
Move = Callable[[int, int, int], object]


class CudaError(RukhError):
    pass


class OutOfMemory(CudaError, MemoryError):
    pass


def _call(function: Any, *arguments: object) -> Any:
    status, *results = function(*arguments)
    if status != cu.CUresult.CUDA_SUCCESS:
        error = OutOfMemory if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY else CudaError
        raise error(f"{function.__name__} gave {status.name}")
    return results[0] if len(results) == 1 else results


class Card:
    """The first that CUDA_VISIBLE_DEVICES allows. Any thread may use it."""

    def __init__(self) -> None:
        _call(cu.cuInit, 0)
        device = self.device = _call(cu.cuDeviceGet, 0)

        def attribute(name: str) -> int:
            which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_call(cu.cuDeviceGetAttribute, which, device))

        self.name: str = _call(cu.cuDeviceGetName, 128, device).partition(b"\0")[0].decode()
        self.capability = tuple(attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        self.shared_bytes = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.multiprocessors = attribute("MULTIPROCESSOR_COUNT")
        self.driver_version = int(_call(cu.cuDriverGetVersion))
        self.context = _call(cu.cuDevicePrimaryCtxRetain, device)
        self._threads = threading.local()
        self._pages: list[int] = []  # for copies

    def call(self, function: Any, *arguments: object) -> Any:
        if not hasattr(self._threads, "is_current"):
            self._threads.is_current = _call(cu.cuCtxSetCurrent, self.context)
        return _call(function, *arguments)

    def new_context(self) -> Any:
        parameters = [None] if cu.CUDA_VERSION >= 13000 else []
        context = self.call(cu.cuCtxCreate, *parameters, 0, self.device)
        self.call(cu.cuCtxPopCurrent)
        return context

    @contextmanager
    def within(self, context: Any) -> Iterator[None]:
        """Makes it the thread's current context meanwhile."""
        self.call(cu.cuCtxPushCurrent, context)
        try:
            yield
        finally:
            self.call(cu.cuCtxPopCurrent)

    def _now(self, function: Any, *arguments: object) -> Any:
        """Does it on the thread's own stream, so that it waits for no kernel."""
        stream = cu.CUstream(cu.CU_STREAM_PER_THREAD)
        result = self.call(function, *arguments, stream)
        self.call(cu.cuStreamSynchronize, stream)
        return result

    def allocate(self, size: int) -> int:
        """Zeroed."""
        pointer = int(self._now(cu.cuMemAllocAsync, size))
        self._now(cu.cuMemsetD8Async, pointer, 0, size)
        return pointer

    def free(self, pointer: int) -> None:
        self._now(cu.cuMemFreeAsync, pointer)

    def copy(self, destination: int, source: int, size: int) -> None:
        """Between pointers that kernels could use."""
        self._now(cu.cuMemcpyAsync, destination, source, size)

    def _staged(self, size: int) -> Iterator[tuple[int, int, int]]:
        """A page to copy through, an offset and a length. The driver must see no other address of
        the host's, since it may still have pages pinned for memory that was once there."""
        try:
            page = self._pages.pop()
        except IndexError:
            page = self.new_page(_STAGED_BYTES)
        try:
            for done in range(0, size, _STAGED_BYTES):
                yield page, done, min(size - done, _STAGED_BYTES)
        finally:
            self._pages.append(page)

    def upload(self, destination: int, size: int, read: Move) -> None:
        for page, done, length in self._staged(size):
            read(page, done, length)
            self.copy(destination + done, page, length)

    def download(self, source: int, size: int, write: Move) -> None:
        for page, done, length in self._staged(size):
            self.copy(page, source + done, length)
            write(page, done, length)

    def from_host(self, destination: int, address: int, size: int) -> None:
        self.upload(destination, size, lambda page, at, n: ctypes.memmove(page, address + at, n))

    def to_host(self, address: int, source: int, size: int) -> None:
        self.download(source, size, lambda page, at, n: ctypes.memmove(address + at, page, n))

    def write(self, destination: int, data: bytes) -> None:
        self.upload(
            destination, len(data), lambda page, at, n: ctypes.memmove(page, data[at : at + n], n)
        )

    def register(self, host_address: int, size: int) -> int:
        """Lets kernels reach the host's pages, and gives their pointer to them."""
        self.call(cu.cuMemHostRegister, host_address, size, _PORTABLE_AND_MAPPED)
        return int(self.call(cu.cuMemHostGetDevicePointer, host_address, 0))

    def unregister(self, host_address: int) -> None:
        """Waits for all running kernels."""
        self.call(cu.cuMemHostUnregister, host_address)

    def new_page(self, size: int) -> int:
        """Host memory that kernels can reach at the same address. It is never freed."""
        return int(self.call(cu.cuMemHostAlloc, size, _PORTABLE_AND_MAPPED))

    def assemble(self, ptx: str) -> bytes:
        option, log, text = cu.CUjit_option, bytearray(_LOG_BYTES), ptx.encode() + b"\0"
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        link = self.call(cu.cuLinkCreate, len(options), options, [log, len(log)])
        try:
            kind = cu.CUjitInputType.CU_JIT_INPUT_PTX
            self.call(cu.cuLinkAddData, link, kind, text, len(text), b"kernel", 0, [], [])
            return ctypes.string_at(*self.call(cu.cuLinkComplete, link))
        except CudaError as error:
            said = log.partition(b"\0")[0].decode(errors="replace")
            raise CudaError(f"{error}: {said}") from None
        finally:
            self.call(cu.cuLinkDestroy, link)


def name_of_status(status: int) -> str:
    return str(cu.CUresult(status).name)


def functions_for_c() -> Any:
    """A `rukh_driver`."""
    library, table = ctypes.CDLL("libcuda.so.1"), ffi.new("rukh_driver *")
    for name, field in ffi.typeof("rukh_driver").fields:
        address = ctypes.cast(library[name], ctypes.c_void_p).value
        setattr(table, name, ffi.cast(field.type, address))
    return table


@cache
def open_card() -> Card:
    try:
        card = Card()
    except (CudaError, RuntimeError, OSError) as error:  # the latter two if there is no library
        why = error if isinstance(error, CudaError) else "libcuda.so.1 could not be loaded"
        raise RukhError(f"the cuda engine needs an NVIDIA GPU and its driver, but {why}") from None
    if card.capability < _LEAST_CAPABILITY:
        needed, has = (".".join(map(str, each)) for each in (_LEAST_CAPABILITY, card.capability))
        raise RukhError(f"the cuda engine needs compute capability {needed}; {card.name} has {has}")
    return card
