#!/usr/bin/env python3
"""Times `rukh scan` on one target of a large library, such as Debian's librocsparse.

Usage: scan.py LIBRARY [GPU]
"""

import json
import resource
import subprocess
import sys
import time

LIMIT_SECONDS, LIMIT_MEGABYTES = 60, 1000


def main(library: str, gpu: str = "gfx90a") -> bool:
    command = [sys.executable, "-m", "rukh", "scan", library, "--gpu", gpu, "--json"]
    started = time.perf_counter()
    report = json.loads(subprocess.check_output(command))
    seconds = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    megabytes = usage.ru_maxrss / 1000
    scanned = [target for target in report["targets"] if target["scanned"]]
    for target in scanned:
        print(
            f"{target['target']}: {len(target['kernels']):,} kernels, "
            f"{target['instructions']:,} instructions, {len(target['unsupported'])} unsupported"
        )
    print(f"{seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {megabytes:.0f} MB")
    understood = not any(target["unsupported"] or target["errors"] for target in scanned)
    return understood and seconds < LIMIT_SECONDS and megabytes < LIMIT_MEGABYTES


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
