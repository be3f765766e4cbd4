"""What the driver asks of an engine and its address spaces, and an engine of an observer.

Their counterparts in C are `native/executor.h` and `native/api.h`.
"""

import threading
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from rukh.codeobj.descriptor import DESCRIPTOR_BYTES
from rukh.engine.counting import CountsReader
from rukh.engine.running import Dispatches
from rukh.memory.space import Memory, Permission
from rukh.settings import Settings
from rukh.targets import Target

if TYPE_CHECKING:  # most of these are slow to import
    from rukh.analysis.decode_cache import DecodedInstruction
    from rukh.engine.cpu.remote import RemoteMemory
    from rukh.engine.kernel import Kernel
    from rukh.ir.block import IrBlock
    from rukh.isa.operands import Form


class KernelObserver(Protocol):
    """How an observer treats some kernels. They stay in threaded code."""

    audience: int  # the set of the observer's `handlers` that hear of them
    sees_instructions: bool  # whether those can hear of instructions
    # If so, an instruction with no access, or only loads that they ignore, does what `instrument`
    # has added only while one of them watches RUKH_INSTRUMENTED.
    is_on_demand: bool

    @property
    def instrumentation(self) -> bytes:
        """Identifies the two flags and what `instrument` does, in the disk cache."""

    @property
    def identity(self) -> bytes:
        """The same, with what `note` does."""

    def instrument(self, ir: "IrBlock", form: "Form") -> None:
        """May add to one instruction's operations."""

    def note(self, inst: "DecodedInstruction", kernel: "Kernel") -> bytes:
        """C data for the handlers, about an instruction that a wave has just reached. It begins
        with a `rukh_heading`. It is kept in the disk cache, so it may depend only on code that
        `kernel.decoded` reads, and not on where that is loaded."""


class SpaceObserver(Protocol):
    """An observer's state for one address space."""

    pointer: int  # which its handlers get as `of_space`

    def of_kernel(self, descriptor_address: int) -> KernelObserver | CountsReader | None:
        """None for a kernel that is to run unobserved, at full speed."""

    def mapped(self, address: int, size: int) -> None: ...

    def unmapping(self, address: int) -> None:
        """The mapping that starts there is about to go, and can still be read."""


class Observer(Protocol):
    """A tool that sees each instruction and access, such as the checks."""

    handlers: list[int]  # the addresses of its `rukh_observer` tables

    def observe(self, space: "AddressSpace") -> SpaceObserver: ...


class MemoryServer(Protocol):
    """Makes waves' accesses for them. An engine's threads call it, and it may raise `Unmapped`."""

    def read_some(self, address: int, size: int) -> bytes: ...

    def write(self, address: int, data: bytes) -> None: ...

    def atomic(self, address: int, size: int, operand: int, expected: int | None) -> int:
        """Adds the operand, or swaps it for what is `expected`. Gives what was there."""


class AddressSpace(Memory):
    """A GPU's address space: the host memory behind each address, and the kernels found there."""

    pointer: int  # to its `rukh_space`
    pid = 0  # of the process that it serves, once a driver has said
    observer: SpaceObserver | None = None
    is_debugged = False  # if so, kernels prepared from now on can stop at any instruction

    def __init__(self) -> None:
        self._preparing = threading.Lock()
        self._kernels: dict[int, dict[int, Kernel]] = {}  # by mapping, then by descriptor
        # For code that is there without its symbols: by descriptor, a name and a load address.
        self.names: dict[int, tuple[str, int]] = {}
        # Whether an observer's `alert` is to stop a wave, given the address of its reason. An
        # engine's thread calls it, with no lock.
        self.confirms_alert: Callable[[int], bool] = lambda reason: True

    @abstractmethod
    def map(
        self,
        address: int,
        size: int,
        host_address: int,
        permission: Permission,
        remote: "RemoteMemory | None" = None,
    ) -> None:
        """`host_address` is in this process, or else in `remote`."""

    @abstractmethod
    def unmap(self, address: int) -> None:
        """Returns once nothing can still be using the mapping that starts there."""
        self._kernels.pop(address, None)

    def map_host(
        self,
        address: int,
        size: int,
        host_address: int,
        permission: Permission,
        remote: "RemoteMemory | None" = None,
    ) -> None:
        """Replaces what some pages have of the process's own memory, which shows wherever `map` has
        put nothing. No permission removes it. Running kernels never see a gap in between.

        An engine that lacks this must keep its GPUs from claiming shared virtual memory."""
        raise NotImplementedError("this engine has no shared virtual memory")

    @abstractmethod
    def write(self, address: int, data: bytes) -> None: ...

    @abstractmethod
    def move(self, destination: int, source: int, size: int) -> None: ...

    @abstractmethod
    def add64(self, address: int, value: int) -> None:
        """Adds to an aligned word, atomically."""

    @abstractmethod
    def exchange(self, address: int, size: int, expected: int, desired: int) -> int:
        """Compares and swaps an aligned word, atomically, and gives what was there."""

    @abstractmethod
    def mapping_at(self, address: int) -> int:
        """The start of the mapping that holds the address, or 0."""

    @abstractmethod
    def new_kernel(self, target: Target, address: int, descriptor: bytes) -> "Kernel": ...

    @abstractmethod
    def close(self) -> None:
        """Unmaps everything."""

    def prepare(self, target: Target, descriptor_address: int, descriptor: bytes = b"") -> "Kernel":
        """The kernel whose descriptor is there, with what has been translated of it if its code
        is unchanged. A `descriptor` stands in for what memory holds."""
        descriptor = descriptor or self.read(descriptor_address, DESCRIPTOR_BYTES)
        with self._preparing:
            kernels = self._kernels.setdefault(self.mapping_at(descriptor_address), {})
            kernel = kernels.get(descriptor_address)
            if kernel is None or not kernel.is_current(descriptor):
                kernel = self.new_kernel(target, descriptor_address, descriptor)
                kernels[descriptor_address] = kernel
            return kernel


class Engine(Protocol):
    settings: Settings
    executor: int  # the address of its `rukh_executor`

    @property
    def dispatches(self) -> Dispatches: ...

    def address_space(self) -> AddressSpace: ...

    def load_translator(self) -> None:
        """Does now what the first launch would otherwise wait for."""

    def back_vram(self, host_address: int, size: int) -> object:
        """Gives pages that only GPUs will touch any other memory that they need, which lasts as
        long as the result does. Raises `MemoryError`."""

    def close(self) -> None:
        """Cancels what is running, and waits for the threads to end."""
