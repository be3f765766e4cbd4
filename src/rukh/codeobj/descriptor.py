"""The 64 bytes that tell the command processor how to start a kernel's waves."""

import struct
from dataclasses import astuple, dataclass

from rukh.errors import CodeObjectError

_LAYOUT = struct.Struct("<III4xq20xIIIHH4x")
DESCRIPTOR_BYTES = _LAYOUT.size


@dataclass(frozen=True)
class KernelDescriptor:
    """The fields in memory order, named as in LLVM's AMDGPUUsage page."""

    group_segment_fixed_size: int
    private_segment_fixed_size: int
    kernarg_size: int
    kernel_code_entry_byte_offset: int  # from the descriptor's own address; may be negative
    compute_pgm_rsrc3: int
    compute_pgm_rsrc1: int
    compute_pgm_rsrc2: int
    kernel_code_properties: int
    kernarg_preload: int

    @classmethod
    def parse(cls, data: bytes) -> "KernelDescriptor":
        if len(data) != DESCRIPTOR_BYTES:
            raise CodeObjectError(
                f"a kernel descriptor has {DESCRIPTOR_BYTES} bytes, not {len(data)}"
            )
        return cls(*_LAYOUT.unpack(data))

    @property
    def wave_size(self) -> int:
        return 32 if self.kernel_code_properties & 1 << 10 else 64

    @property
    def uses_dynamic_stack(self) -> bool:
        return bool(self.kernel_code_properties & 1 << 11)

    def __bytes__(self) -> bytes:
        return _LAYOUT.pack(*astuple(self))
