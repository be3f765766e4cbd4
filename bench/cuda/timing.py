"""How both sides of a comparison are timed: by the host's clock, to the end of a wait."""

import statistics
import time
from collections.abc import Callable


def seconds(
    launch: Callable[[], object], wait: Callable[[], object], launches: int = 5, runs: int = 3
) -> float:
    """Of one of so many launches in a row, in the median run. A first launch is not counted."""
    times = []
    for count in 1, *[launches] * runs:
        start = time.perf_counter()
        for _ in range(count):
            launch()
        wait()
        times.append((time.perf_counter() - start) / count)
    return statistics.median(times[1:])
