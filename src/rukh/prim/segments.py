"""Segments, which `offsets` gives as CSR does: segment k is `offsets[k]` up to `offsets[k + 1]`."""

from typing import Any

import numpy as np

from rukh.prim import kernels
from rukh.prim.items import bind
from rukh.prim.job import Array, Job
from rukh.prim.ordering import interval_of


def segment_numbers(job: Job, offsets: Array, n: int) -> Any:
    """The segment of each item. With these as keys, work is shared evenly however long each is."""
    job.require_single("offsets")
    if offsets.dtype.kind not in "iu":
        raise job.error(f"offsets must be integers, not {offsets.dtype}")
    if not offsets.size:
        raise job.error("offsets is empty; it needs one more entry than there are segments")
    first, last = offsets[:1].numpy()[0], offsets[-1:].numpy()[0]
    if first != 0 or last != n:
        raise job.error(f"offsets must run from 0 to the length, {n}, not from {first} to {last}")
    kernels.require_ascending(job, "offsets", offsets)
    numbers = job.gpu.empty(n, np.uint32)
    return kernels.move(job, n, bind(interval_of, offsets, offsets.size), numbers)
