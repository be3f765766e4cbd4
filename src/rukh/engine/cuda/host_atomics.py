"""The host's atomics on the card's memory, each of which is a launch of one thread."""

import ctypes
import struct
import threading
from functools import cache

from rukh.engine.cuda.driver import Card, cu, open_card

_REQUEST = struct.Struct("<5Q")  # pointer, size, whether it adds, operand, expected and then old
_PTX = b"""
.version 7.0
.target sm_80
.address_size 64
.visible .entry atomic(.param .u64 request)
{
  .reg .pred is_wide, adds;
  .reg .b32 narrow_operand, narrow_old;
  .reg .b64 at, pointer, size, kind, operand, old;
  ld.param.u64 at, [request];
  ld.volatile.v2.u64 {pointer, size}, [at];
  ld.volatile.v2.u64 {kind, operand}, [at+16];
  ld.volatile.u64 old, [at+32];
  setp.eq.u64 is_wide, size, 8;
  setp.ne.u64 adds, kind, 0;
  @is_wide bra WIDE;
  cvt.u32.u64 narrow_operand, operand;
  cvt.u32.u64 narrow_old, old;
  @adds atom.add.u32 narrow_old, [pointer], narrow_operand;
  @!adds atom.cas.b32 narrow_old, [pointer], narrow_old, narrow_operand;
  cvt.u64.u32 old, narrow_old;
  bra DONE;
WIDE:
  @adds atom.add.u64 old, [pointer], operand;
  @!adds atom.cas.b64 old, [pointer], old, operand;
DONE:
  st.volatile.u64 [at+32], old;
}
\0"""


_ONE_AT_A_TIME = threading.Lock()


class _Kernel:
    """It has a context of its own, which gets its turns however busy the others are."""

    def __init__(self, card: Card) -> None:
        self._card, self._context = card, card.new_context()
        self._page = card.new_page(_REQUEST.size)
        with card.within(self._context):
            module = card.call(cu.cuModuleLoadData, _PTX)
            self._function = card.call(cu.cuModuleGetFunction, module, b"atomic")

    def run(self, request: bytes) -> bytes:
        """Gives the request as the kernel leaves it."""
        parameters = ctypes.pointer(ctypes.c_uint64(self._page))
        ctypes.memmove(self._page, request, len(request))
        with self._card.within(self._context):
            launch = self._function, *[1] * 6, 0, 0, ctypes.addressof(parameters), 0
            self._card.call(cu.cuLaunchKernel, *launch)
            self._card.call(cu.cuStreamSynchronize, 0)
        return ctypes.string_at(self._page, len(request))


@cache
def _kernel() -> _Kernel:
    return _Kernel(open_card())


def apply_atomic(pointer: int, size: int, operand: int, expected: int | None) -> int:
    """Adds the operand, or swaps it for what is `expected`. Gives what was there."""
    request = _REQUEST.pack(pointer, size, expected is None, operand, expected or 0)
    with _ONE_AT_A_TIME:
        return int(_REQUEST.unpack(_kernel().run(request))[-1])
