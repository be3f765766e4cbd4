"""The kernels of one file."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from rukh.api.device import Lease
from rukh.api.kernel import Kernel
from rukh.codeobj.code_object import CodeObject
from rukh.codeobj.names import shown_name
from rukh.errors import CodeObjectError, RukhError
from rukh.hsa import Executable
from rukh.text import printable
from rukh.vgpu import KernelSymbol

if TYPE_CHECKING:
    from rukh.api.gpu import Gpu

# How `static` and unnamed namespaces are mangled.
_PRIVATE_NAME = re.compile(r"^_Z(N\w*?)?L[0-9]|_GLOBAL__N_")
_NAMES_SHOWN = 8
_NAMES_COMPARED = 2000  # comparing spellings is slow, and a library may have far more


class UnknownKernel(RukhError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # without the quotes that KeyError adds


class Module(Mapping[str, Kernel]):
    """Kernels by name. Of a library's many code objects, each is loaded when first needed."""

    # A mapping compares by its values, which here would load every kernel.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, gpu: "Gpu", code_objects: Sequence[CodeObject]) -> None:
        self._gpu = gpu
        self._homes: dict[str, list[CodeObject]] = {}
        for code in code_objects:
            for name in code.kernel_names:
                self._homes.setdefault(name, []).append(code)
        self._loaded: dict[CodeObject, tuple[Executable, Lease]] = {}
        self._kernels: dict[str, Kernel] = {}
        if len(code_objects) == 1:
            self._load(code_objects[0])

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)

    def __contains__(self, name: object) -> bool:
        return name in self._homes

    def __repr__(self) -> str:
        return f"<Module of {len(self)} kernels on {self._gpu.name}>"

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._kernels:
            if name not in self._homes:
                raise UnknownKernel(f"there is no kernel {name!r}; {self._suggest(str(name))}")
            self._kernels[name] = self._kernel(*self._load(self._home(name)), name)
        return self._kernels[name]

    def _home(self, name: str) -> CodeObject:
        """Names recur in a library, but only one private to its file can mean two things."""
        homes = self._homes[name]
        if (
            len(homes) > 1
            and _PRIVATE_NAME.search(name)
            and len({code.contents(name) for code in homes}) > 1
        ):
            raise CodeObjectError(
                f"{len(homes)} of the library's source files each have a kernel "
                f"{shown_name(name)} of their own, and these differ; "
                "load the object file of the one that you mean"
            )
        return homes[0]

    def _load(self, code: CodeObject) -> tuple[Executable, Lease]:
        with self._gpu._device.lock:
            if code not in self._loaded:
                loaded = self._gpu._device.load(code)
                for name in code.initializers:
                    self._kernel(*loaded, name).launch(groups=1, group_size=1)
                self._loaded[code] = loaded
            return self._loaded[code]

    def _kernel(self, executable: Executable, lease: Lease, name: str) -> Kernel:
        symbol = executable.kernel(name)
        site = KernelSymbol(name, executable.allocation.address)
        self._gpu._device.kernel_sites[symbol.address] = site
        return Kernel(self._gpu, lease, symbol)

    def _suggest(self, wanted: str) -> str:
        names = list(self._homes)
        if len(names) <= _NAMES_SHOWN:
            return f"the module has {', '.join(map(printable, names)) or 'none'}"
        # The first test finds a C++ function among the mangled names.
        near = [name for name in names if wanted.lower() in name.lower()]
        near = near or difflib.get_close_matches(wanted, names[:_NAMES_COMPARED])
        if near:
            return f"the nearest are {', '.join(map(printable, near[:_NAMES_SHOWN]))}"
        return f"list(module) gives the {len(names)} that there are"
