"""Tests a HIP kernel against NumPy. Rukh's plugin supplies `gpu`, once for each card of `--gpu`."""

import subprocess
from pathlib import Path

import numpy as np

import rukh

SOURCE = Path(__file__).with_name("histogram.hip")


def test_histogram(gpu: rukh.Gpu, tmp_path: Path) -> None:
    code = tmp_path / "histogram.hsaco"
    options = "--genco", f"--offload-arch={gpu.target}", "-O2", "-gline-tables-only"
    subprocess.run(["hipcc", *options, SOURCE, "-o", code], check=True)

    data = np.random.default_rng(0).integers(256, size=1000, dtype=np.uint8)
    counts = gpu.zeros(256, np.uint32)
    args = counts, gpu.to_device(data), np.uint32(data.size)
    gpu.load(code)["histogram"].launch(groups=4, group_size=256, args=args)
    np.testing.assert_array_equal(counts.numpy(), np.bincount(data, minlength=256))
