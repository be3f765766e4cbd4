import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from rukh.cli import main, report
from rukh.targets import TARGETS


def rukh(*arguments, **variables):
    environment = {"RUKH_GPU": None} | variables
    return CliRunner().invoke(main, arguments, env=environment, catch_exceptions=False)


def test_version_through_python_m():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    printed = subprocess.check_output([sys.executable, "-m", "rukh", "--version"], text=True)
    assert printed == f"rukh {project['version']}\n"


def test_info_skips_the_card_that_cannot_be_driven():
    result = rukh("info", "--gpu", "mi50,wx2100,w5700")
    assert result.exit_code == 0
    headings = [line for line in result.stdout.splitlines() if line.startswith("GPU")]
    assert len(headings) == 2 and "MI50" in headings[0] and "W5700" in headings[1]
    assert "node 2" in result.stderr and "doorbell type 1" in result.stderr


def test_info_as_json():
    printed = json.loads(rukh("info", "--json", RUKH_GPU="wx2100,mi210").stdout)
    (gpu,) = printed["gpus"]
    assert (gpu["name"], gpu["isa"]) == ("mi210", "gfx90a:sramecc+:xnack-")
    assert (gpu["compute_units"], gpu["wave_size"], gpu["lds_bytes"]) == (104, 64, 65536)
    assert gpu["pools"] == ["coarse-grained", "extended-scope"]
    assert printed["cpus"][0]["pools"][2] == "kernarg"
    assert [skipped["node_id"] for skipped in printed["skipped"]] == [1]


def test_info_lists_every_product_and_target():
    manual = (Path(__file__).parents[2] / "docs/gpus.md").read_text()
    products = set(re.findall(r"(?m)^\| `(\w+)` \| (AMD [^|]*) \| (gfx\w+) \|", manual))
    listed = json.loads(rukh("info", "--list", "--json", RUKH_GPU="mi50").stdout)
    assert {(it["name"], it["product"], it["target"]) for it in listed["products"]} == products
    assert {"name": "gfx1100", "family": "rdna3", "wave_size": 32} in listed["targets"]
    words = set(rukh("info", "--list").stdout.split())
    assert {*TARGETS, *(name for name, _, _ in products)} <= words


@pytest.mark.parametrize(("name", "text"), [("raven", "the host's"), ("wx2100", "No usable GPU")])
def test_info_on_unusual_machines(name, text):
    assert text in rukh("info", "--gpu", name).stdout


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["info", "--gpu", "mi2100"], {}, "the nearest names are mi210"),
        (["info", "--gpu", ""], {}, "no GPU is named"),
        (["info", "--list", "--gpu", "mi50"], {}, "takes no options for a machine"),
        (["demo", "--gpu", "gfx9999"], {}, "unknown GPU 'gfx9999'"),
        (["demo"], {"RUKH_THREADS": "many"}, "RUKH_THREADS is 'many'"),
    ],
)
def test_an_error_is_one_line(arguments, variables, message):
    result = rukh(*arguments, **variables)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (1, "")
    assert line.startswith("Error: ") and message in line


def test_info_without_a_real_gpu(monkeypatch, tmp_path):
    real = report.LinuxClient
    monkeypatch.setattr(report, "LinuxClient", lambda: real(tmp_path))
    result = rukh("info")
    assert result.exit_code == 1 and "--gpu mi300x" in result.stderr
