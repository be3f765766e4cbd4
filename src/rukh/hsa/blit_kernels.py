"""The runtime's own kernels. Each work-item takes every `stride`th element."""

from rukh import lang
from rukh.hsa.blit import GROUP_SIZE
from rukh.lang import Pointer, u8, u32, u64
from rukh.lang.compiler import compile_together


@lang.kernel(group_size=GROUP_SIZE)
def copy_aligned(target: Pointer[u8], source: Pointer[u8], size: u64, stride: u64) -> None:
    """For addresses that are equal modulo four: words, with bytes before and after them."""
    item = u64(lang.global_id())
    head = min((4 - target.address % 4) % 4, size)
    words = (size - head) // 4
    tail = head + 4 * words + item
    if item < head:
        target[item] = source[item]
    if tail < size:
        target[tail] = source[tail]
    target_words, source_words = (target + head).view(u32), (source + head).view(u32)
    while item < words:
        target_words[item] = source_words[item]
        item += stride


@lang.kernel(group_size=GROUP_SIZE)
def copy_misaligned(target: Pointer[u8], source: Pointer[u8], size: u64, stride: u64) -> None:
    item = u64(lang.global_id())
    while item < size:
        target[item] = source[item]
        item += stride


@lang.kernel(group_size=GROUP_SIZE)
def fill(target: Pointer[u32], word: u64, size: u64, stride: u64) -> None:
    item = u64(lang.global_id())
    while item < size // 4:
        target[item] = u32(word)
        item += stride


def code_object(target: str) -> bytes:
    return compile_together([copy_aligned, copy_misaligned, fill], target, {})
