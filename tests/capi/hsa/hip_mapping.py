"""HIP 6's virtual memory API, whose structures Debian's headers do not match."""

import struct
from ctypes import CDLL, byref, c_uint64, create_string_buffer

hip = CDLL("libamdhip64.so.6")
SIZE, PINNED, DEVICE, READ_WRITE, TO_HOST = 2 << 20, 1, 1, 3, 2


def call(name, *arguments):
    assert not getattr(hip, name)(*(c_uint64(a) if isinstance(a, int) else a for a in arguments))


handle, views, text = c_uint64(), [c_uint64(), c_uint64()], create_string_buffer(5)
call("hipMemCreate", byref(handle), SIZE, struct.pack("4i16x", PINNED, 0, DEVICE, 0), 0)
for view in views:
    call("hipMemAddressReserve", byref(view), SIZE, 0, 0, 0)
    call("hipMemMap", view, SIZE, 0, handle, 0)
    call("hipMemSetAccess", view, SIZE, struct.pack("3i", DEVICE, 0, READ_WRITE), 1)
call("hipMemset", views[0].value + 100, ord("a"), 3)
call("hipMemcpy", text, views[1].value + 100, 4, TO_HOST)
for view in views:
    call("hipMemUnmap", view, SIZE)
    call("hipMemAddressFree", view, SIZE)
call("hipMemRelease", handle)
print(text.value.decode())
