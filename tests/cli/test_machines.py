"""The options that choose a machine, watch it and make it fail, and `rukh capture`."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rukh.cli import machines
from rukh.kfd.capture import Capture
from rukh.vgpu.machine.blueprint import describe
from tests.cli.test_cli import rukh
from tests.support.clients import PATIENCE, build_hip, rukh_run
from tests.support.trees import as_folder, as_tar, tree

STEPS = Path(__file__).parents[1] / "run/programs/steps.hip"
KERNEL = "void demo::invert<float>(float*)"
ROUNDS = ["1 hipSuccess 0.5", "2 hipSuccess 0.25", "3 hipSuccess 0.125"]


@pytest.fixture(scope="module")
def steps():
    return build_hip(STEPS, "5.2.3", "gfx90a")


def run_on(*arguments):
    command = [sys.executable, "-m", "rukh", "run", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def test_info_on_a_topology(tmp_path):
    files = {path: text for path, text in tree(3).items() if path != "nodes/1/name"}
    path = str(as_tar(tmp_path / "t", files))
    options = "--topology", path, "--openable", "1, 3", "--vram", "1G", "--json"
    result = rukh("info", *options, RUKH_GPU="mi50")
    found = [(gpu["node_id"], gpu["memory_bytes"]) for gpu in json.loads(result.stdout)["gpus"]]
    assert found == [(1, 2**30), (3, 2**30)]
    assert result.stderr == "rukh: assumed for node 1: name 'gfx90a'\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("info --gpu mi50 --machine m.toml", "exactly one"),
        ("info --vram 4G", "exactly one"),
        ("info --gpu mi50 --vram 4", "give a unit"),
        ("info --gpu mi50 --openable first", "node numbers"),
        ("run --topology absent true", "cannot use the topology 'absent'"),
        ("run --gpu mi50 --inject reset true", "write it like"),
    ],
)
def test_bad_options(arguments, message):
    result = rukh(*arguments.split())
    assert result.exit_code == 1 and message in result.stderr


def test_capture_with_no_driver(tmp_path, monkeypatch):
    monkeypatch.setattr(machines, "_SYSFS", tmp_path / "absent")
    result = rukh("capture", str(tmp_path / "saved"))
    assert result.exit_code == 1 and "amdgpu" in result.stderr
    assert not (tmp_path / "saved").exists()


def test_a_capture_replays_as_the_machine_that_it_was_made_on(tmp_path):
    saved = tmp_path / "saved.tar.gz"
    done = rukh_run("gfx90a,gfx1100", sys.executable, "-m", "rukh", "capture", saved)
    assert done.stdout == f"Saved 3 nodes to {saved}.\n", done.stderr
    original, replayed = describe("gfx90a,gfx1100"), describe(topology=saved)
    assert Capture.read(saved).files == original.topology.files()
    assert (replayed.topology, replayed.notices) == (original.topology, [])


def test_stock_rocminfo_on_more_sockets_than_the_host_has(tmp_path):
    folder = as_folder(tmp_path, tree(gpus=4, sockets=9))
    done = run_on("--topology", folder, "--openable", "9,11,12", "rocminfo")
    assert re.findall(r"Device Type: +(\w+)", done.stdout) == ["CPU"] * 9 + ["GPU"] * 3
    assert re.findall(r"Compute Unit: +(\d+)", done.stdout)[9:] == ["12"] * 3


def test_stats_and_trace(steps, tmp_path):
    options = "--stats", "--trace", tmp_path / "t.json", "--inject", "ecc:dispatch=99"
    done = rukh_run("gfx90a", steps, options=options)
    assert done.stdout.splitlines() == ROUNDS
    assert "ecc:dispatch=99 never happened" in done.stderr
    row = re.search(
        rf"(\d+) +(\d+) +([\d,.]+)  {re.escape(KERNEL)}\n +approximate: v_rcp", done.stderr
    )

    events = json.loads((tmp_path / "t.json").read_text())
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["ph"] == "M"}
    kernels = [e for e in events if e["name"] == KERNEL]
    assert [e["args"]["grid"] for e in kernels] == [[64, 1, 1]] * 3
    assert row[1] == "3" and int(row[2]) == 3 * kernels[0]["args"]["instructions"] > 0
    milliseconds = sum(e["dur"] for e in kernels) / 1000
    assert float(row[3].replace(",", "")) == pytest.approx(milliseconds, abs=0.001)
    copies = [e for e in events if e["name"] == "copy" and e["ts"] > kernels[0]["ts"]]
    assert sum(e["args"]["bytes"] for e in copies) == 3 * 48 * 2**20
    assert min(e["ts"] for e in copies) >= kernels[0]["ts"] + kernels[0]["dur"]
    assert tracks[kernels[0]["tid"]].startswith("node 1, compute queue")
    assert tracks[copies[0]["tid"]].startswith("node 1, copy queue")


def test_a_trace_that_cannot_be_written(tmp_path):
    done = rukh_run("gfx90a", "true", options=("--trace", tmp_path / "absent/t.json"))
    assert done.returncode == 1 and "cannot write the trace" in done.stderr


# The runtime's own copy kernel makes the first two dispatches.


def test_hip_recovers_from_running_out_of_memory(steps):
    done = rukh_run("gfx90a", steps, options=("--inject", "oom:dispatch=3"))
    assert done.stdout.splitlines() == [ROUNDS[0], "2 hipErrorOutOfMemory 0", ROUNDS[2]]


def test_hip_on_a_capped_card(steps):
    done = rukh_run("gfx90a", steps, options=("--vram", "128MiB"))
    assert done.stdout.splitlines() == [*ROUNDS[:2], "3 hipErrorOutOfMemory 0"]


def test_rocr_reports_an_ecc_error(steps):
    done = rukh_run("gfx90a", steps, options=("--inject", "ecc:dispatch=4"))
    assert (done.returncode, done.stdout.splitlines()) == (-signal.SIGABRT, ROUNDS[:1])
    assert "injected ecc:dispatch=4 on node 1" in done.stderr and "SRAM ECC" in done.stderr


@pytest.mark.conformance
def test_rocr_reports_a_reset():
    done = rukh_run(
        "gfx942", build_hip(STEPS, "6.3.3", "gfx942"), options=("--inject", "reset:dispatch=4")
    )
    assert done.returncode == -signal.SIGABRT and ROUNDS[2] not in done.stdout
    assert "HW Exception" in done.stderr or "GPU Hang" in done.stderr
