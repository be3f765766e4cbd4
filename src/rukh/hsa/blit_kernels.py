"""The runtime's own kernels. Each work-item takes every `stride`th element."""

from rukh import lang
from rukh.hsa.blit import GROUP_SIZE
from rukh.lang import Pointer, u8, u32, u64
from rukh.lang.compiler import compile_together


@lang.kernel(group_size=GROUP_SIZE)
def rukh_copy_aligned(target: Pointer[u8], source: Pointer[u8], size: u64, stride: u64) -> None:
    """For addresses that are equal modulo four: four words at once, and bytes around those."""
    item = u64(lang.global_id())
    head = min((4 - target.address % 4) % 4, size)
    quads = (size - head) // 16
    tail = head + 16 * quads + item
    if item < head:
        target[item] = source[item]
    if tail < size:
        target[tail] = source[tail]
    while item < quads:
        to, origin = (target + head + 16 * item).view(u32), (source + head + 16 * item).view(u32)
        a, b, c, d = origin[0], origin[1], origin[2], origin[3]
        to[0], to[1], to[2], to[3] = a, b, c, d
        item += stride


@lang.kernel(group_size=GROUP_SIZE)
def rukh_copy_misaligned(target: Pointer[u8], source: Pointer[u8], size: u64, stride: u64) -> None:
    item = u64(lang.global_id())
    while item < size:
        target[item] = source[item]
        item += stride


@lang.kernel(group_size=GROUP_SIZE)
def rukh_fill(target: Pointer[u32], word: u64, size: u64, stride: u64) -> None:
    item = u64(lang.global_id())
    while item < size // 4:
        target[item] = u32(word)
        item += stride


def code_object(target: str) -> bytes:
    return compile_together([rukh_copy_aligned, rukh_copy_misaligned, rukh_fill], target, {})
