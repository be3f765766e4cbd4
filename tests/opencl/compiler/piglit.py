"""Runs piglit's `cl` profile on the first OpenCL platform, and compares the results of two runs.

Piglit's own runner needs the whole package, and `scripts/install-clients` unpacks only its OpenCL
parts. To compare with PoCL, after `scripts/install-baselines`:

    rukh run --gpu gfx90a -- python tests/opencl/compiler/piglit.py run rukh.jsonl
    export OCL_ICD_VENDORS=$PWD/build/pocl/etc/OpenCL/vendors
    python tests/opencl/compiler/piglit.py run pocl.jsonl
    python tests/opencl/compiler/piglit.py compare rukh.jsonl pocl.jsonl
"""

import ast
import gzip
import json
import os
import re
import subprocess
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import click

PIGLIT = Path(__file__).parents[3] / "build" / "piglit"
PATIENCE = 600  # seconds before a test is taken to hang


def profile(folder=PIGLIT):
    """Each test's command by its name."""
    commands = {}
    for test in ElementTree.fromstring(gzip.decompress((folder / "tests/cl.xml.gz").read_bytes())):
        options = {option.get("name"): ast.literal_eval(option.get("value")) for option in test}
        program, *arguments = options.get("command") or ("cl-program-tester", options["filename"])
        commands[test.get("name")] = [folder / "bin" / program, *arguments]
    commands.pop("interop@egl_khr_cl_event2", None)  # which needs OpenGL ES and a display
    return commands


def execute(command):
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


@click.group()
def main():
    pass


@main.command()
@click.argument("results", type=Path)
@click.argument("pattern", default="")
def run(results, pattern):
    """Runs the tests that match PATTERN and are not yet in RESULTS, and adds them to it."""
    done = read(results)
    for name, command in profile().items():
        if name not in done and re.search(pattern, name):
            start = time.monotonic()
            result, output = execute(command)
            record = {"name": name, "result": result, "seconds": round(time.monotonic() - start, 2)}
            record["output"] = "" if result == "pass" else output[-20_000:]
            with results.open("a") as file:
                print(json.dumps(record), file=file)


@main.command()
@click.argument("results", type=Path)
@click.argument("baseline", type=Path)
def compare(results, baseline):
    """Says how many of the tests that pass in BASELINE pass in RESULTS."""
    names = list(profile())
    ours, theirs = ({n: r.get(n, "not run") for n in names} for r in map(read, (results, baseline)))
    for path, outcomes in (results, ours), (baseline, theirs):
        print(f"{path.name}: {dict(Counter(outcomes.values()))}")
    for name in names:
        if ours[name] != "pass":
            print(f"  {ours[name]} (baseline: {theirs[name]}) {name}")
    wanted = [name for name in names if theirs[name] == "pass"]
    passed = sum(ours[name] == "pass" for name in wanted)
    print(f"{passed} of the baseline's {len(wanted)} passes: {passed / len(wanted):.1%}")


if __name__ == "__main__":
    main()
