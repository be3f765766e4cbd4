"""The errors that Rukh raises on purpose."""

from collections.abc import Iterable
from typing import Any


class RukhError(Exception):
    """The base of every error that reports bad input or a failed GPU operation."""


class CodeObjectError(RukhError):
    """A file that is not GPU code, is damaged, or holds no code for the GPU."""


class CompileError(RukhError):
    """Python code that cannot be compiled for a GPU."""

    def __init__(self, message: str, *, file: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.file = file
        self.line = line


class LaunchError(RukhError):
    """A launch that does not suit its kernel or its GPU. Nothing was run."""


class KernelError(RukhError):
    """A kernel failed. What does not apply to the failure, or is not known, is None."""

    def __init__(
        self,
        message: str,
        *,
        kernel: str | None = None,
        pc: int | None = None,
        workgroup: tuple[int, ...] | None = None,
        wave: int | None = None,
        lane: int | None = None,
        address: int | None = None,
        findings: Iterable[Any] = (),
    ) -> None:
        super().__init__(message)
        self.kernel = kernel
        self.pc = pc  # an address in the code object, as a disassembler prints it
        self.workgroup = workgroup
        self.wave = wave  # within the workgroup
        self.lane = lane
        self.address = address  # global; or an offset into LDS, or into the lane's scratch
        self.findings = tuple(findings)  # of the checks; the attributes above are the first's


class KernelTimeoutError(KernelError):
    """A kernel ran for longer than its GPU's `timeout`. `pc` is where most of its waves were."""


class GpuResetError(KernelError):
    """The driver reset the GPU. `cause` is "hang" or "ecc"."""

    def __init__(self, message: str, *, cause: str = "hang") -> None:
        super().__init__(message)
        self.cause = cause
