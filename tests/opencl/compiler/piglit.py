"""Runs piglit's `cl` profile on the first OpenCL platform, and adds the results to a file.

    python piglit.py RESULTS [PATTERN]

Tests that the file already has are left out, so a run can be resumed. Piglit's own runner needs the
whole package, and `scripts/install-clients` unpacks only its OpenCL parts.
"""

import ast
import gzip
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

PIGLIT = Path(__file__).parents[3] / "build" / "piglit"
PATIENCE = 600  # seconds before a test is taken to hang


def profile():
    """Each test's command by its name."""
    commands = {}
    for test in ElementTree.fromstring(gzip.decompress((PIGLIT / "tests/cl.xml.gz").read_bytes())):
        options = {option.get("name"): ast.literal_eval(option.get("value")) for option in test}
        program, *arguments = options.get("command") or ("cl-program-tester", options["filename"])
        commands[test.get("name")] = [PIGLIT / "bin" / program, *arguments]
    del commands["interop@egl_khr_cl_event2"]  # which needs OpenGL ES and a display
    return commands


def run(command):
    """Gives pass, fail, warn, skip, crash or timeout, and the output."""
    libraries = filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(PIGLIT / "lib")])
    try:
        done = subprocess.run(
            command,
            cwd=PIGLIT,
            env=os.environ | {"LD_LIBRARY_PATH": ":".join(libraries)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=PATIENCE,
        )
    except subprocess.TimeoutExpired:
        return "timeout", ""
    output = done.stdout.decode(errors="replace")
    verdicts = re.findall(r'^PIGLIT: \{"result": "(\w+)" ?\}', output, re.MULTILINE)
    if done.returncode < 0 or not verdicts:
        return "crash", output
    return "fail" if done.returncode else verdicts[-1], output


def read(path):
    records = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return {record["name"]: record["result"] for record in records}


def main(path, pattern=""):
    done = read(Path(path))
    for name, command in profile().items():
        if name not in done and re.search(pattern, name):
            start = time.monotonic()
            result, output = run(command)
            record = {"name": name, "result": result, "seconds": round(time.monotonic() - start, 2)}
            record["output"] = "" if result == "pass" else output[-20_000:]
            with open(path, "a") as file:
                print(json.dumps(record), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
