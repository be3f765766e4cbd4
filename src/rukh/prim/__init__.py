"""Parallel primitives, under rocPRIM's names. docs/primitives.md is their reference."""

from rukh.prim import block, warp
from rukh.prim.config import TUNING, Config, Hardware
from rukh.prim.elementwise import (
    adjacent_difference,
    batch_copy,
    batch_memcpy,
    copy,
    histogram_even,
    histogram_range,
    transform,
)
from rukh.prim.items import add, bind, equal, greater, less
from rukh.prim.merges import merge, merge_inplace, merge_sort, nth_element, partial_sort, topk
from rukh.prim.radix import radix_sort, segmented_radix_sort
from rukh.prim.scans import (
    exclusive_scan,
    exclusive_scan_by_key,
    inclusive_scan,
    inclusive_scan_by_key,
    reduce,
    reduce_by_key,
    run_length_encode,
    segmented_exclusive_scan,
    segmented_inclusive_scan,
    segmented_reduce,
)
from rukh.prim.searches import (
    adjacent_find,
    binary_search,
    find_end,
    find_first_of,
    lower_bound,
    search,
    search_n,
    upper_bound,
)
from rukh.prim.selection import partition, select, unique, unique_by_key

__all__ = [
    "TUNING",
    "Config",
    "Hardware",
    "add",
    "adjacent_difference",
    "adjacent_find",
    "batch_copy",
    "batch_memcpy",
    "binary_search",
    "bind",
    "block",
    "copy",
    "equal",
    "exclusive_scan",
    "exclusive_scan_by_key",
    "find_end",
    "find_first_of",
    "greater",
    "histogram_even",
    "histogram_range",
    "inclusive_scan",
    "inclusive_scan_by_key",
    "less",
    "lower_bound",
    "merge",
    "merge_inplace",
    "merge_sort",
    "nth_element",
    "partial_sort",
    "partition",
    "radix_sort",
    "reduce",
    "reduce_by_key",
    "run_length_encode",
    "search",
    "search_n",
    "segmented_exclusive_scan",
    "segmented_inclusive_scan",
    "segmented_radix_sort",
    "segmented_reduce",
    "select",
    "topk",
    "transform",
    "unique",
    "unique_by_key",
    "upper_bound",
    "warp",
]
