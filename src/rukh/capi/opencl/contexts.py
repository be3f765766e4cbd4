"""The platform and contexts."""

from collections.abc import Sequence
from functools import partial

from rukh.capi.opencl.devices import VERSION, numeric_version, versioned
from rukh.capi.opencl.session import Caller, Query, text, u32, u64
from rukh.opencl import cl
from rukh.opencl.errors import require
from rukh.opencl.platform import Context, Device, Platform
from rukh.rpc.foreign import Pointer


def _platform(caller: Caller, handle: int) -> Platform:
    return caller.session.find(Platform, handle) if handle else caller.session.platform


def clGetPlatformIDs(caller: Caller, room: int, platforms: int, count: int) -> None:
    require(room if platforms else count, cl.INVALID_VALUE)
    handle = caller.session.handles.of[caller.session.platform]
    caller.list_handles([handle], room, platforms, count)


clIcdGetPlatformIDsKHR = clGetPlatformIDs


def clGetPlatformInfo(caller: Caller, platform: int, query: Query) -> None:
    _platform(caller, platform)
    answers = {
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
    caller.answer(query, answers)


def clGetExtensionFunctionAddress(caller: Caller, name: Pointer) -> int:
    return caller.thread.find(caller.program.text(name))


def clGetExtensionFunctionAddressForPlatform(caller: Caller, _: Platform, name: Pointer) -> int:
    return clGetExtensionFunctionAddress(caller, name)


def clUnloadCompiler(caller: Caller) -> None:
    """Only a hint."""


def clUnloadPlatformCompiler(caller: Caller, platform: Platform) -> None:
    """Only a hint."""


def clGetDeviceIDs(
    caller: Caller, platform: int, kinds: int, room: int, devices: int, count: int
) -> None:
    found = _platform(caller, platform)
    require(room if devices else count, cl.INVALID_VALUE)
    caller.list_handles([], room, 0, count)
    handles = [caller.session.handles.of[device] for device in found.devices_of_type(kinds)]
    caller.list_handles(handles, room, devices, count)


def _properties(caller: Caller, address: int) -> list[int]:
    known = cl.CONTEXT_PLATFORM, cl.CONTEXT_INTEROP_USER_SYNC
    properties = caller.properties(address, known, cl.INVALID_PROPERTY)
    for name, value in zip(properties[::2], properties[1::2], strict=False):
        if name == cl.CONTEXT_PLATFORM:
            caller.session.find(Platform, value)
        else:
            require(value in (0, 1), cl.INVALID_PROPERTY)
    return properties


def _create(
    caller: Caller, properties: list[int], devices: Sequence[Device], callback: int, data: int
) -> int:
    require(devices and (callback or not data), cl.INVALID_VALUE)
    session = caller.session

    def notify(message: str) -> None:
        if callback:
            session.with_copy(
                message.encode(), lambda at: session.call_back(callback, at, 0, 0, data)
            )

    return session.give(Context(session.platform, devices, properties, notify))


def clCreateContext(
    caller: Caller, properties: int, count: int, devices: int, callback: int, data: int
) -> int:
    given = _properties(caller, properties)
    return _create(caller, given, caller.find_each(Device, count, devices), callback, data)


def clCreateContextFromType(
    caller: Caller, properties: int, kinds: int, callback: int, data: int
) -> int:
    given = _properties(caller, properties)
    require(callback or not data, cl.INVALID_VALUE)
    return _create(caller, given, caller.session.platform.devices_of_type(kinds), callback, data)


def clGetContextInfo(caller: Caller, context: Context, query: Query) -> None:
    caller.answer(
        query,
        {
            cl.CONTEXT_REFERENCE_COUNT: partial(caller.session.references, context),
            cl.CONTEXT_NUM_DEVICES: u32(len(context.devices)),
            cl.CONTEXT_DEVICES: caller.handles(*context.devices),
            cl.CONTEXT_PROPERTIES: u64(*context.properties),
        },
    )


def clSetContextDestructorCallback(
    caller: Caller, context: Context, callback: Pointer, data: int
) -> None:
    caller.session.on_destruction(context, callback, data)
