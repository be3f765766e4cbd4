"""What a translation of a kernel assumes, and what the host must know to launch it."""

from functools import lru_cache
from typing import Any, NamedTuple

from rukh.engine._native import lib
from rukh.engine.cuda.abi import WARP, Speculation

SYMBOL = "kernel"  # every translation's name
_MOST_LOCAL_BYTES = 4096  # for each thread; the driver sets that aside for all that the card holds


class Variant(NamedTuple):
    """What a translation assumes of its workgroups. It is little, so that one serves many."""

    threads: int  # at most; the fewer, the more registers each may have
    is_full: bool  # every wave has all its lanes
    is_flat: bool  # there is one dimension
    fixed_lds: int | None  # if it has just what the kernel declares
    private_bytes: int  # of each lane, if they would fit in the card's local memory, else 0

    @classmethod
    @lru_cache(maxsize=256)
    def of(
        cls, shape: tuple[int, ...], wave_size: int, fixed_lds: int | None, private_bytes: int
    ) -> "Variant":
        items, private_bytes = shape[0] * shape[1] * shape[2], private_bytes + 15 & -16
        threads = max(1 << (items - 1).bit_length(), 256) * WARP // wave_size
        if private_bytes * wave_size // WARP > _MOST_LOCAL_BYTES:
            private_bytes = 0
        return cls(threads, items % wave_size == 0, items == shape[0], fixed_lds, private_bytes)


class Translation(NamedTuple):
    argument_bytes: int  # that the parameters hold a copy of
    speculations: list[Speculation]  # for each of which the parameters hold a TLB entry
    shared_bytes: int  # that it needs after the LDS
    local_bytes: int  # of each lane's scratch, if that is in local memory and not in the queue's
    communicates: bool  # whether it has an atomic or a coherent access to global memory
    may_spin: bool  # whether it has a loop that could be waiting for another wave


def kernarg_slot(startup: Any) -> int | None:
    """The first SGPR of the arguments' address. `startup` is a `rukh_startup`."""
    sources = list(startup.user_sources)
    wanted = lib.RUKH_FROM_KERNARG_LOW
    return sources.index(wanted) if wanted in sources else None
