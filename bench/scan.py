"""`python -m bench.scan [LIBRARY [GPU]]` times `rukh scan` on the gfx90a code of Debian's
rocSPARSE.
"""

import json
import resource
import subprocess
import sys
import time

from bench.suite import debian_library, show


def main(library=None, gpu="gfx90a"):
    arguments = "scan", library or debian_library("rocsparse"), "--gpu", gpu, "--json"
    started = time.perf_counter()
    report = json.loads(subprocess.check_output([sys.executable, "-m", "rukh", *arguments]))
    seconds = time.perf_counter() - started
    megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
    scanned = [target for target in report["targets"] if target["scanned"]]
    if any(target["unsupported"] or target["errors"] for target in scanned):
        sys.exit("the library has code that Rukh cannot run")
    kernels = sum(len(target["kernels"]) for target in scanned)
    instructions = sum(target["instructions"] for target in scanned)
    row = [gpu, f"{kernels:,}", f"{instructions:,}", f"{seconds:.0f}", f"{megabytes:.0f}"]
    show(["Target", "Kernels", "Instructions", "Time, s", "Memory, MB"], [row])


if __name__ == "__main__":
    main(*sys.argv[1:])
