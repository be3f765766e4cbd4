"""`python -m bench.cuda [kernels | launches | matmul | llama | record] [ARGUMENT...]`

Run it from the repository's root, with the `cuda` and `triton` extras, NVRTC, and PyTorch for CUDA.
With no name it runs the first four. The third and the fourth need what `record` has made.
"""

import os
import sys
from importlib import import_module

BENCHMARKS = "kernels", "launches", "matmul", "llama"


def main(chosen: str = "", *arguments: str) -> None:
    if chosen not in ("", "record", *BENCHMARKS):
        sys.exit(__doc__)
    os.environ["RUKH_CUDA_COMPILE"] = "wait"
    if chosen != "record":
        card = import_module("rukh.engine.cuda.driver").open_card()
        print(f"{card.name}, with {len(os.sched_getaffinity(0))} cores")
    for name in [chosen] if chosen else BENCHMARKS:
        print(flush=True)
        import_module(f"bench.cuda.{name}").main(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
