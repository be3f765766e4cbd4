"""Programs, and what has become of each on each of its devices."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rukh.errors import RukhError
from rukh.opencl import cl, compiler
from rukh.opencl.errors import OpenClError, require
from rukh.opencl.platform import Context, Device, Platform
from rukh.opencl.shared import Shared


class Code(Shared):
    """An executable in a GPU's memory. Launches keep it after its program has gone."""

    def __init__(self, platform: Platform, device: Device, compiled: compiler.Compiled) -> None:
        super().__init__()
        self.compiled, self._heap = compiled, platform.heap
        self.executable = self._heap.load(device.agent, compiled.code_object)

    @property
    def variable_bytes(self) -> int:
        """Of the variables at the program's scope that kernels can change."""
        code = self.executable.code
        variables = (symbol for symbol in code.symbols.values() if symbol.is_variable)
        return sum(
            each.size for each in variables if code.segment_at(each.value, 0, each.name).writable
        )

    def _free(self) -> None:
        self._heap.free(self.executable.allocation)


@dataclass
class Build:
    compiled: compiler.Compiled | None = None
    status: int = cl.BUILD_NONE
    options: str = ""
    log: str = ""
    code: Code | None = None


class Program(Shared):
    """From `source`, from binaries, or with neither from a link."""

    def __init__(
        self,
        context: Context,
        devices: Sequence[Device],
        source: bytes | None = None,
        binaries: Mapping[Device, compiler.Compiled] | None = None,
    ) -> None:
        require(set(devices) <= set(context.devices), cl.INVALID_DEVICE)
        super().__init__(context)
        self.context, self.source = context, source
        self._binaries = binaries or {}
        self.builds = {device: Build(self._binaries.get(device)) for device in devices}
        self.kernels: set[Shared] = set()  # while there are any, it cannot be built again
        self._building = threading.Lock()

    def _free(self) -> None:
        for build in self.builds.values():
            if build.code:
                build.code.drop()

    @property
    def codes(self) -> dict[Device, Code]:
        codes = {device: build.code for device, build in self.builds.items() if build.code}
        require(codes, cl.INVALID_PROGRAM_EXECUTABLE)
        return codes

    @property
    def kernel_names(self) -> list[str]:
        """Those that every device's executable has."""
        first, *others = (code.compiled.kernels for code in self.codes.values())
        return [name for name in first if all(name in kernels for kernels in others)]

    def build(self, devices: Sequence[Device], options: str, directory: str) -> None:
        require(self.source is not None or self._binaries, cl.INVALID_OPERATION)

        def make(device: Device) -> compiler.Compiled:
            source = self._binaries[device] if self.source is None else self.source
            return compiler.build(source, device.agent.name, options, directory)

        self._make(devices, options, make, cl.INVALID_BUILD_OPTIONS, cl.BUILD_PROGRAM_FAILURE)

    def compile(
        self,
        devices: Sequence[Device],
        options: str,
        headers: Sequence[tuple[str, "Program"]],
        directory: str,
    ) -> None:
        require(self.source is not None, cl.INVALID_OPERATION)
        require(all(header.source is not None for _, header in headers), cl.INVALID_OPERATION)
        # Of several with one name, the first counts.
        texts = {name: header.source or b"" for name, header in reversed(headers)}

        def make(device: Device) -> compiler.Compiled:
            source = self.source or b""
            return compiler.compile(source, device.agent.name, options, texts, directory)

        self._make(devices, options, make, cl.INVALID_COMPILER_OPTIONS, cl.COMPILE_PROGRAM_FAILURE)

    def link(self, inputs: Sequence["Program"], options: str) -> None:
        """For each device, either all of the inputs have an object or a library, or none has."""
        parts = {device: _linkable(inputs, device) for device in self.builds}
        devices = [device for device in parts if parts[device]]
        require(all(len(parts[device]) == len(inputs) for device in devices), cl.INVALID_OPERATION)
        require(devices, cl.INVALID_OPERATION)

        def make(device: Device) -> compiler.Compiled:
            return compiler.link(parts[device], device.agent.name, options)

        self._make(devices, options, make, cl.INVALID_LINKER_OPTIONS, cl.LINK_PROGRAM_FAILURE)

    def _make(
        self,
        devices: Sequence[Device],
        options: str,
        make: Callable[[Device], compiler.Compiled],
        bad_options: int,
        failed: int,
    ) -> None:
        require(set(devices) <= set(self.builds), cl.INVALID_DEVICE)
        require(not self.kernels and self._building.acquire(blocking=False), cl.INVALID_OPERATION)
        errors: dict[type, int] = {
            compiler.OptionError: bad_options,
            compiler.NoCompilerError: cl.COMPILER_NOT_AVAILABLE,
        }
        made: dict[str, compiler.Compiled] = {}  # from source, by target
        failure = None
        try:
            for device in devices or self.builds:
                if code := self.builds[device].code:
                    code.drop()
                build = Build(self._binaries.get(device), cl.BUILD_IN_PROGRESS, options)
                self.builds[device] = build
                try:
                    compiled = made.get(device.agent.name) or make(device)
                    if compiled.kind is compiler.Kind.EXECUTABLE:
                        build.code = Code(self.context.platform, device, compiled)
                except RukhError as error:
                    build.status, build.log = cl.BUILD_ERROR, str(error)
                    failure = OpenClError(errors.get(type(error), failed), build.log)
                    continue
                build.status, build.log, build.compiled = cl.BUILD_SUCCESS, compiled.log, compiled
                if self.source is not None:
                    made[device.agent.name] = compiled
        finally:
            self._building.release()
        if failure:
            raise failure


def _linkable(inputs: Sequence[Program], device: Device) -> list[compiler.Compiled]:
    found = (program.builds.get(device, Build()).compiled for program in inputs)
    return [part for part in found if part and part.kind is not compiler.Kind.EXECUTABLE]
