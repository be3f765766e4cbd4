"""A kernel, and the checks on the shape of its launches."""

import operator
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rukh.api.arguments import ArgumentLayout
from rukh.api.device import Lease
from rukh.errors import LaunchError
from rukh.hsa import KernelSymbol
from rukh.hsa.queue import IN_ORDER
from rukh.hsa.scratch import MAX_WAVE_BYTES
from rukh.kfd.aql import HSA_PACKET_TYPE_KERNEL_DISPATCH

if TYPE_CHECKING:
    from rukh.api.gpu import Gpu

DEFAULT_STACK_BYTES = 64 << 10
MAX_GROUP_SIZE = 1024
MAX_GRID_SIZE = (1 << 32) - 1

_HEADER = HSA_PACKET_TYPE_KERNEL_DISPATCH | IN_ORDER
_PACKET_HEAD = struct.Struct("<5H2x5IQ")
# Bits of the descriptor's `kernel_code_properties`.
_WAVE32, _USES_DYNAMIC_STACK = 1 << 10, 1 << 11

Dimensions = int | Sequence[int]


def _dimensions(name: str, value: Any, least: int) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, value if hasattr(value, "__len__") else (value,)))
    except TypeError:
        sizes = ()
    if not 1 <= len(sizes) <= 3 or min(sizes) < least:
        raise LaunchError(f"{name} must be one to three integers from {least} up, not {value!r}")
    return sizes


def _byte_count(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or value < 0:
        raise LaunchError(f"{name} must be a number of bytes, not {value!r}")
    return operator.index(value)


class Kernel:
    """Got from a `Module`, whose code it keeps loaded."""

    def __init__(self, gpu: "Gpu", code: Lease, symbol: KernelSymbol) -> None:
        self._gpu = gpu
        self._code = code
        self._symbol = symbol
        agent, descriptor = gpu._device.agent, symbol.descriptor
        self._layout = ArgumentLayout(gpu, agent, symbol)
        self._max_group_size = min(symbol.metadata.max_group_size, MAX_GROUP_SIZE)
        self._max_lds = agent.target.lds_bytes
        properties = descriptor.kernel_code_properties
        self._max_private = MAX_WAVE_BYTES // (32 if properties & _WAVE32 else 64)
        self._has_stack = symbol.metadata.uses_dynamic_stack or properties & _USES_DYNAMIC_STACK

    @property
    def name(self) -> str:
        return self._symbol.metadata.name

    def __repr__(self) -> str:
        return f"<Kernel {self.name} on {self._gpu.name}>"

    def launch(
        self,
        groups: Dimensions,
        group_size: Dimensions,
        args: Sequence[object] = (),
        lds: int = 0,
        *,
        stack: int | None = None,
    ) -> None:
        """Queues the kernel to run after earlier launches, and returns without waiting.

        `lds` is bytes for each workgroup, beyond those the kernel declares. `stack` is bytes for
        each work-item of a kernel whose stack the compiler could not bound.
        """
        device, descriptor = self._gpu._device, self._symbol.descriptor
        device.check_open()
        counts, sizes = _dimensions("groups", groups, 0), _dimensions("group_size", group_size, 1)
        dimensions = max(len(counts), len(sizes))
        counts, sizes = (*counts, 1, 1)[:3], (*sizes, 1, 1)[:3]
        self._check_group(sizes)
        grid = counts[0] * sizes[0], counts[1] * sizes[1], counts[2] * sizes[2]
        if max(grid) > MAX_GRID_SIZE:
            raise LaunchError(
                f"a grid of {grid} work-items is too large; "
                f"the limit is {MAX_GRID_SIZE} in each dimension"
            )

        fixed_lds = descriptor.group_segment_fixed_size
        arguments, all_lds = self._layout.pack(args, fixed_lds + _byte_count("lds", lds))
        if all_lds > self._max_lds:
            raise LaunchError(
                f"kernel {self.name} would need {all_lds} bytes of LDS ({fixed_lds} of its own, "
                f"{all_lds - fixed_lds} for this launch), but a workgroup on {self._gpu.target} "
                f"can have {self._max_lds}"
            )
        self._layout.add_hidden(arguments, *counts, *sizes, dimensions, all_lds - fixed_lds)
        private = self._private_bytes(stack)
        if all(counts):
            head = _PACKET_HEAD.pack(
                _HEADER, dimensions, *sizes, *grid, private, all_lds, self._symbol.address
            )
            device.launch(head, arguments, self._layout.queue_pointer_offset)

    def _check_group(self, sizes: tuple[int, ...]) -> None:
        required = self._symbol.metadata.required_group_size
        if required and sizes != required:
            raise LaunchError(
                f"kernel {self.name} was compiled for a group_size of {required}, not {sizes}"
            )
        if (items := sizes[0] * sizes[1] * sizes[2]) > self._max_group_size:
            raise LaunchError(
                f"a group_size of {sizes} is {items} work-items, "
                f"but kernel {self.name} allows at most {self._max_group_size}"
            )

    def _private_bytes(self, stack: int | None) -> int:
        private = self._symbol.descriptor.private_segment_fixed_size
        if stack is None:
            stack = max(min(DEFAULT_STACK_BYTES, self._max_private - private), 0)
        else:
            stack = _byte_count("stack", stack)
        if self._has_stack:
            private += stack
        if private > self._max_private:
            raise LaunchError(
                f"kernel {self.name} would need {private} bytes of scratch for each work-item; "
                f"the limit is {self._max_private}, which is {MAX_WAVE_BYTES} for a wave"
            )
        return private
