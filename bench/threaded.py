"""`python -m bench.threaded [FILE...]` runs `bench/kernels.cl` on a gfx942 as threaded code, which
is how a kernel runs until it proves hot. Each rate is the best of three launches.
"""

import os
import statistics
import sys

import rukh
from bench.suite import Suite, show

TARGET, RUNS = "gfx942", 3


def measure(suite, threads):
    """Each case's wave instructions a second, and its result."""
    os.environ.update(RUKH_TIER="1", RUKH_THREADS=str(threads))
    gpu, seen = rukh.open(TARGET), []
    gpu._injector.tracer.listen(seen.append)
    run = suite.on_rukh(gpu)
    timings = (run(case, RUNS) for case in suite.cases)
    return ((seen[-1].instructions / seconds, result) for seconds, result in timings)


def main(*files):
    suite = Suite(files)
    rates, gains = [], []
    for case, one, two in zip(suite.cases, measure(suite, 1), measure(suite, 2), strict=True):
        case.check(two[1], one[1])
        rates.append(one[0] / 1e6)
        gains.append(two[0] / one[0])
    summaries = {"Geometric mean": statistics.geometric_mean, "Least": min, "Most": max}
    show(
        ["Of the kernels", "Million wave instructions a second, one thread", "Gain from two"],
        [[name, f"{pick(rates):.0f}", f"{pick(gains):.2f}"] for name, pick in summaries.items()],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
