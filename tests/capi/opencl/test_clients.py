"""PyOpenCL's own tests, and clpeak."""

import re
import subprocess
import sys
import tarfile
from importlib import metadata
from xml.etree import ElementTree

import pytest

from tests.support.clients import rukh_run_command

pytestmark = pytest.mark.conformance

PATIENCE = 2 * 3600
SKIPPED = {"test_complex_bessel", "test_hankel_01_complex"}  # where they need pyfmmlib


@pytest.fixture(scope="module")
def pyopencl_tests(tmp_path_factory):
    """They are only in the source distribution."""
    folder, version = tmp_path_factory.mktemp("pyopencl"), metadata.version("pyopencl")
    download = "download", "--no-deps", "--no-binary", "pyopencl", f"pyopencl=={version}"
    subprocess.run([sys.executable, "-m", "pip", *download], cwd=folder, check=True)
    with tarfile.open(folder / f"pyopencl-{version}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / f"pyopencl-{version}" / "test"


@pytest.mark.parametrize("gpu", ["gfx90a", "gfx1100"])
@pytest.mark.parametrize("suite", ["array", "clmath", "algorithm"])
def test_pyopencl(pyopencl_tests, suite, gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("PYOPENCL_TEST", "rukh")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    report = tmp_path / "report.xml"
    command = sys.executable, "-m", "pytest", f"--junitxml={report}", f"test_{suite}.py"
    subprocess.run(
        rukh_run_command(gpu, *command), cwd=pyopencl_tests, check=True, timeout=PATIENCE
    )
    cases = ElementTree.parse(report).findall(".//testcase")
    skipped = {case.get("name").split("[")[0] for case in cases if case.find("skipped") is not None}
    assert cases and skipped <= SKIPPED


def test_clpeak(tmp_path):
    """Its work grows with the card's compute units and memory, so this card has few of either."""
    machine = tmp_path / "machine.toml"
    machine.write_text(
        'format = 1\ngpus = "gfx90a"\n'
        '[gpu]\nsimd_count = 4\ncu_per_simd_array = 1\nvram = "32 MiB"\n'
    )
    output = subprocess.check_output(
        rukh_run_command(machine, "clpeak"), text=True, timeout=PATIENCE
    )
    assert "kipped" not in output  # which is what it says after an error
    assert len(re.findall(r"(?m)^ +(?:float|half|double|int)\d* +: [\d.]+$", output)) == 30
    assert re.search(r"Kernel launch latency : [\d.]+ us", output)
