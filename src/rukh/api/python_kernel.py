"""Launching a kernel that is written in Python."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rukh.api.kernel import Dimensions
from rukh.errors import LaunchError

if TYPE_CHECKING:
    from rukh.api.gpu import Gpu
    from rukh.lang import KernelFunction


class PythonKernel:
    """A `@rukh.kernel` on one GPU. Each new mix of argument types is compiled and loaded once."""

    def __init__(self, gpu: "Gpu", function: "KernelFunction") -> None:
        self._gpu = gpu
        self._function = function

    def __repr__(self) -> str:
        return f"<Kernel {self._function.name} on {self._gpu.name}>"

    def launch(
        self,
        groups: Dimensions,
        group_size: Dimensions,
        args: Sequence[object] = (),
        lds: int = 0,
        **named: Any,
    ) -> None:
        """As `Kernel.launch`. Arguments may also be given by name."""
        if not isinstance(args, tuple | list):
            raise LaunchError(f"args must be a tuple or a list, not {type(args).__name__}")
        given, passed = self._function.bind(args, named)
        compiled = self._function.specialize(self._gpu.target, given)
        loaded = self._gpu._python_kernels
        if compiled not in loaded:
            loaded[compiled] = self._gpu.load(compiled.code)[compiled.name]
        loaded[compiled].launch(groups, group_size, passed, lds)
