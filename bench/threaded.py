"""The first tier alone: its rate on one thread, and how that scales to two.

From the repository's root: python -m bench.threaded [SUITE FILE...]
"""

import os
import statistics
import sys

import rukh
from bench.suite import Suite

TARGET, RUNS = "gfx942", 3


def measure(suite, threads):
    """Each case's wave instructions a second, and its result."""
    os.environ.update(RUKH_TIER="1", RUKH_THREADS=str(threads))
    with rukh.open(TARGET) as gpu:
        run, seen = suite.on_rukh(gpu), []
        gpu._probe.observe(seen.append)
        for case in suite.cases:
            seconds, result = run(case, RUNS)
            yield seen[-1].instructions / seconds, result


def main(*files):
    suite = Suite(files)
    print(f"{'':22}{'million wave instructions a second':>35}{'with two threads':>18}")
    rates, gains = [], []
    for case, one, two in zip(suite.cases, list(measure(suite, 1)), measure(suite, 2), strict=True):
        case.check(two[1], one[1])
        rates.append(one[0] / 1e6)
        gains.append(two[0] / one[0])
        print(f"{case.name:22}{rates[-1]:35.0f}{gains[-1]:17.2f}x")
    rate, gain = map(statistics.geometric_mean, (rates, gains))
    print(f"{'geometric mean':22}{rate:35.0f}{gain:17.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
