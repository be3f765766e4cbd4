"""Programs. Every build is over when its call returns, and any callback has run by then."""

from collections.abc import Callable
from functools import partial

from rukh.capi.opencl.session import Answers, ClCall, Query, text, u32, u64
from rukh.opencl import cl, compiler
from rukh.opencl.errors import OpenClError, require
from rukh.opencl.platform import Context, Device
from rukh.opencl.program import Program
from rukh.rpc.foreign import Pointer

MAX_PROGRAM_BYTES = 256 << 20  # of source, or of a binary

_FAILED_BUILDS = cl.BUILD_PROGRAM_FAILURE, cl.COMPILE_PROGRAM_FAILURE, cl.LINK_PROGRAM_FAILURE


class FailedLink(Exception):
    """The call gives an error, and yet a program, which has the log."""

    def __init__(self, handle: int) -> None:
        self.handle = handle


def _read(call: ClCall, address: int, size: int, room: int) -> bytes:
    """Reads source or a binary from the program; if `size` is zero, up to a null."""
    require(address)
    if size > room:
        message = f"a program's source or binary may have {MAX_PROGRAM_BYTES:,} bytes"
        raise OpenClError(cl.OUT_OF_HOST_MEMORY, message)
    return call.program.memory.read(address, size) if size else call.program.string(address, room)


def clCreateProgramWithSource(
    call: ClCall, context: Context, count: int, strings: Pointer, lengths: int
) -> int:
    source = bytearray()
    addresses = call.words(count, strings)
    sizes = call.words(count, lengths) if lengths else [0] * count
    for address, size in zip(addresses, sizes, strict=True):
        # Programs often count a string's null in its length.
        source += _read(call, address, size, MAX_PROGRAM_BYTES - len(source)).rstrip(b"\0")
    return call.session.give(Program(context, context.devices, bytes(source)))


def clCreateProgramWithBinary(
    call: ClCall,
    context: Context,
    count: int,
    devices: Pointer,
    lengths: Pointer,
    binaries: Pointer,
    statuses: int,
) -> int:
    found = call.find_each(Device, count, devices)
    require(set(found) <= set(context.devices), cl.INVALID_DEVICE)
    loaded, errors = {}, []
    places = zip(call.words(count, binaries), call.words(count, lengths), strict=True)
    for device, (address, size) in zip(found, places, strict=True):
        try:
            require(size)
            binary = _read(call, address, size, MAX_PROGRAM_BYTES)
            loaded[device] = compiler.load(binary, device.agent.name)
            errors.append(OpenClError(cl.SUCCESS))
        except compiler.BinaryError as error:
            errors.append(OpenClError(cl.INVALID_BINARY, str(error)))
        except OpenClError as error:
            errors.append(error)
    if statuses:
        call.program.memory.write(statuses, u32(*(error.code for error in errors)))
    if failure := next((error for error in errors if error.code), None):
        raise failure
    return call.session.give(Program(context, found, binaries=loaded))


def clCreateProgramWithBuiltInKernels(
    call: ClCall, context: Context, count: int, devices: Pointer, names: Pointer
) -> int:
    require(set(call.find_each(Device, count, devices)) <= set(context.devices), cl.INVALID_DEVICE)
    raise OpenClError(cl.INVALID_VALUE)  # there are none


def _options(call: ClCall, address: int) -> str:
    return call.program.text(address) if address else ""


def _directory(call: ClCall) -> str:
    return str(call.program.memory.proc_folder / "cwd")


def _notifying(
    call: ClCall, program: Program, callback: int, data: int, make: Callable[[], None]
) -> None:
    require(callback or not data)
    failure = None
    try:
        make()
    except OpenClError as error:
        if error.code not in _FAILED_BUILDS:
            raise
        failure = OpenClError(error.code)  # the program has the log to show
    if callback:
        call.session.call_back(callback, call.session.handles.of[program], data)
    if failure:
        raise failure


def clBuildProgram(
    call: ClCall,
    program: Program,
    count: int,
    devices: int,
    options: int,
    callback: int,
    data: int,
) -> None:
    found = call.find_each(Device, count, devices)
    build = partial(program.build, found, _options(call, options), _directory(call))
    _notifying(call, program, callback, data, build)


def clCompileProgram(
    call: ClCall,
    program: Program,
    count: int,
    devices: int,
    options: int,
    header_count: int,
    headers: int,
    names: int,
    callback: int,
    data: int,
) -> None:
    found = call.find_each(Device, count, devices)
    paths = list(map(call.program.text, call.words(header_count, names)))
    named = list(zip(paths, call.find_each(Program, header_count, headers), strict=True))
    make = partial(program.compile, found, _options(call, options), named, _directory(call))
    _notifying(call, program, callback, data, make)


def clLinkProgram(
    call: ClCall,
    context: Context,
    count: int,
    devices: int,
    options: int,
    input_count: int,
    inputs: Pointer,
    callback: int,
    data: int,
) -> int:
    found, given = call.find_each(Device, count, devices), _options(call, options)
    parts = call.find_each(Program, input_count, inputs)
    program = Program(context, found or context.devices)
    handle = call.session.give(program)
    try:
        _notifying(call, program, callback, data, partial(program.link, parts, given))
    except OpenClError as error:
        if error.code == cl.LINK_PROGRAM_FAILURE:
            raise FailedLink(handle) from None
        program.drop()
        raise
    return handle


def clGetProgramInfo(call: ClCall, program: Program, query: Query) -> Answers:
    def binaries() -> list[bytes]:
        return [
            build.compiled.binary if build.compiled else b"" for build in program.builds.values()
        ]

    def copy_binaries() -> bytes:
        """The program's array says where to put them, and stays as it is."""
        count = len(program.builds)
        if not query.value or query.size < 8 * count:
            return bytes(8 * count)
        places = call.words(count, query.value)
        for place, binary in zip(places, binaries(), strict=True):
            if place:
                call.program.memory.write(place, binary)
        return u64(*places)

    return {
        cl.PROGRAM_REFERENCE_COUNT: call.references(program),
        cl.PROGRAM_CONTEXT: call.handles(program.context),
        cl.PROGRAM_NUM_DEVICES: u32(len(program.builds)),
        cl.PROGRAM_DEVICES: call.handles(*program.builds),
        cl.PROGRAM_SOURCE: lambda: (program.source or b"") + b"\0",
        cl.PROGRAM_IL: b"",
        cl.PROGRAM_BINARY_SIZES: lambda: u64(*map(len, binaries())),
        cl.PROGRAM_BINARIES: copy_binaries,
        cl.PROGRAM_NUM_KERNELS: lambda: u64(len(program.kernel_names)),
        cl.PROGRAM_KERNEL_NAMES: lambda: text(";".join(program.kernel_names)),
        cl.PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT: u32(False),
        cl.PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT: u32(False),
    }


def clGetProgramBuildInfo(program: Program, device: Device) -> Answers:
    require(device in program.builds, cl.INVALID_DEVICE)
    build = program.builds[device]
    kind = build.compiled.kind if build.compiled else cl.PROGRAM_BINARY_TYPE_NONE
    return {
        cl.PROGRAM_BUILD_STATUS: u32(build.status),
        cl.PROGRAM_BUILD_OPTIONS: text(build.options),
        cl.PROGRAM_BUILD_LOG: text(build.log),
        cl.PROGRAM_BINARY_TYPE: u32(kind),
        cl.PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE: u64(
            build.code.variable_bytes if build.code else 0
        ),
    }
