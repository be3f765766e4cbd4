"""The platform and contexts."""

from collections.abc import Sequence

from rukh.capi.opencl.devices import VERSION, numeric_version, versioned
from rukh.capi.opencl.session import Answers, ClCall, text, u32, u64
from rukh.opencl import cl
from rukh.opencl.errors import require
from rukh.opencl.platform import Context, Device, Platform
from rukh.rpc.foreign import Pointer


def _platform(call: ClCall, handle: int) -> Platform:
    return call.session.find(Platform, handle) if handle else call.session.platform


def clGetPlatformIDs(call: ClCall, room: int, platforms: int, count: int) -> None:
    require(room if platforms else count)
    handle = call.session.handles.of[call.session.platform]
    call.list_handles([handle], room, platforms, count)


clIcdGetPlatformIDsKHR = clGetPlatformIDs


def clGetPlatformInfo(call: ClCall, platform: int) -> Answers:
    _platform(call, platform)
    return {
        cl.PLATFORM_PROFILE: text("FULL_PROFILE"),
        cl.PLATFORM_VERSION: text(VERSION),
        cl.PLATFORM_NUMERIC_VERSION: numeric_version(3, 0),
        cl.PLATFORM_NAME: text("Rukh"),
        cl.PLATFORM_VENDOR: text("Rukh"),
        cl.PLATFORM_EXTENSIONS: text("cl_khr_icd"),
        cl.PLATFORM_EXTENSIONS_WITH_VERSION: versioned(["cl_khr_icd"], 1, 0),
        cl.PLATFORM_HOST_TIMER_RESOLUTION: u64(1),
        cl.PLATFORM_ICD_SUFFIX_KHR: text("RUKH"),
    }


def clGetExtensionFunctionAddress(call: ClCall, name: Pointer) -> int:
    return call.thread.find(call.program.text(name))


def clGetExtensionFunctionAddressForPlatform(call: ClCall, _: Platform, name: Pointer) -> int:
    return clGetExtensionFunctionAddress(call, name)


def clUnloadCompiler() -> None:
    """Only a hint."""


def clUnloadPlatformCompiler(platform: Platform) -> None:
    """Only a hint."""


def clGetDeviceIDs(
    call: ClCall, platform: int, kinds: int, room: int, devices: int, count: int
) -> None:
    found = _platform(call, platform)
    require(room if devices else count)
    call.list_handles([], room, 0, count)
    handles = [call.session.handles.of[device] for device in found.devices_of_type(kinds)]
    call.list_handles(handles, room, devices, count)


def _properties(call: ClCall, address: int) -> list[int]:
    known = cl.CONTEXT_PLATFORM, cl.CONTEXT_INTEROP_USER_SYNC
    properties = call.properties(address, known, cl.INVALID_PROPERTY)
    for name, value in zip(properties[::2], properties[1::2], strict=False):
        if name == cl.CONTEXT_PLATFORM:
            call.session.find(Platform, value)
        else:
            require(value in (0, 1), cl.INVALID_PROPERTY)
    return properties


def _create(
    call: ClCall, properties: list[int], devices: Sequence[Device], callback: int, data: int
) -> int:
    require(devices and (callback or not data))
    session = call.session

    def notify(message: str) -> None:
        if callback:
            session.with_copy(
                message.encode(), lambda at: session.call_back(callback, at, 0, 0, data)
            )

    return session.give(Context(session.platform, devices, properties, notify))


def clCreateContext(
    call: ClCall, properties: int, count: int, devices: int, callback: int, data: int
) -> int:
    given = _properties(call, properties)
    return _create(call, given, call.find_each(Device, count, devices), callback, data)


def clCreateContextFromType(
    call: ClCall, properties: int, kinds: int, callback: int, data: int
) -> int:
    given = _properties(call, properties)
    require(callback or not data)
    return _create(call, given, call.session.platform.devices_of_type(kinds), callback, data)


def clGetContextInfo(call: ClCall, context: Context) -> Answers:
    return {
        cl.CONTEXT_REFERENCE_COUNT: call.references(context),
        cl.CONTEXT_NUM_DEVICES: u32(len(context.devices)),
        cl.CONTEXT_DEVICES: call.handles(*context.devices),
        cl.CONTEXT_PROPERTIES: u64(*context.properties),
    }


def clSetContextDestructorCallback(
    call: ClCall, context: Context, callback: Pointer, data: int
) -> None:
    call.session.on_destruction(context, callback, data)
