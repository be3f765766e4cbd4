"""HSA_CU_MASK, which limits the compute units that a process's queues may use.

It is a list such as `0,2-3:0-15,32;1:0x337F`, of GPUs with their units as numbers or as a mask.
"""

import re

from rukh.targets import Target
from rukh.text import say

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


def splits_a_pair(mask: int, target: Target) -> bool:
    """Whether a mask has only half of a workgroup processor, which the driver refuses."""
    first_of_pairs = int("55" * (mask.bit_length() // 8 + 1), 16)
    return target.has_workgroup_processors and bool((mask ^ mask >> 1) & first_of_pairs)


def usable_mask(mask: int, target: Target, compute_units: int) -> int:
    """What a GPU has of its mask from HSA_CU_MASK, or 0 if its queues are not to be limited."""
    present = mask & (1 << compute_units) - 1
    if mask and not present:
        fault = "names none of"
    elif splits_a_pair(present, target):
        fault = "splits a pair of"
    else:
        return present
    say(f"HSA_CU_MASK {fault} the {target.name}'s compute units, and is ignored for it")
    return 0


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
