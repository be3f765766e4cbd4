"""HSA_CU_MASK, which limits the compute units that a process's queues may use.

It is a list such as `0,2-3:0-15,32;1:0x337F`, of GPUs with their units as numbers or as a mask.
"""

import re

_LIST = r"[0-9]{1,4}(?:-[0-9]{1,4})?(?:,[0-9]{1,4}(?:-[0-9]{1,4})?)*"
_ENTRY = re.compile(rf"({_LIST}):(?:0X([0-9A-F]+)|({_LIST}))")


def _bits(numbers: str) -> int:
    """A mask of the numbers in a list, or 0 if one is repeated or a range runs backwards."""
    mask = 0
    for part in numbers.split(","):
        first, _, last = part.partition("-")
        low, high = int(first), int(last or first)
        if low > high:
            return 0
        span = (2 << high) - (1 << low)
        if mask & span:
            return 0
        mask |= span
    return mask


def parse_masks(text: str) -> dict[int, int]:
    """Masks by the index of a visible GPU. As in ROCr, they end at the first wrong entry."""
    masks: dict[int, int] = {}
    for entry in "".join(text.split()).upper().split(";"):
        if not (match := _ENTRY.fullmatch(entry)):
            break
        chosen = _bits(match[1])
        gpus = [index for index in range(chosen.bit_length()) if chosen >> index & 1]
        units = int(match[2], 16) if match[2] else _bits(match[3])
        if not gpus or not units or any(gpu in masks for gpu in gpus):
            break
        masks |= dict.fromkeys(gpus, units)
    return masks
