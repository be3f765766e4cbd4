"""Records what the other benchmarks need of ROCm, in the roots of `make compat`.

It takes no NVIDIA GPU. The recordings go to `build/cuda-bench`, which can be copied to a machine
that has one.
"""

import shutil
import subprocess
import tempfile
from itertools import product
from pathlib import Path

from tests.compat.roots import CHECKOUT, ROCM6, ROCM7, SHARED, Root, inside, output_of

FOLDER = CHECKOUT / "build" / "cuda-bench"
GEMM_SIZE = 4096
GEMMS = list(product(("mi210", "mi300x", "rx7900xtx"), ("TN", "NN")))
# Each model's layers, width, hidden width, heads, heads of keys and values, and tokens.
MODELS = {
    "SmolLM2-135M": (30, 576, 1536, 9, 3, 49152),
    "Llama-3.2-1B": (16, 2048, 8192, 32, 8, 128256),
}
TOKEN_CARD = "rx7900xtx"
_GEMM_SECONDS = 6  # in which some workgroups end, so that all of the arguments have been read
_HERE = Path(__file__).parent


def _keep(made: Path, name: str) -> None:
    shutil.rmtree(FOLDER / name, ignore_errors=True)
    shutil.copytree(made, FOLDER / name)


def record_gemm(card: str, layout: str, scratch: Path) -> None:
    """The recording is cut short, since the whole would take many minutes."""
    (made := scratch / f"gemm-{card}-{layout}").mkdir()
    options = "--record", "Cijk_*", "--record-to", str(inside(made)), "--numerics", "fast"
    root = Root(ROCM7.name, (*options, "--timeout", str(_GEMM_SECONDS)))
    program = "python", _HERE / "half_gemm.py", GEMM_SIZE, layout, inside(made / "addresses.json")
    done = subprocess.run(root.on_card(card, *program), capture_output=True, text=True)
    if not any(made.glob("*.rukh")):
        raise RuntimeError(f"rocBLAS launched nothing:\n{done.stderr}")
    _keep(made, made.name)


def record_token(name: str, scratch: Path) -> None:
    model, made = inside(scratch / "model.gguf"), scratch / name
    output_of(ROCM6.command("python", _HERE / "write_model.py", model, *MODELS[name]))
    root = Root(ROCM6.name, ("--record", "*", "--record-to", str(inside(made))))
    once = "--n-prompt", 0, "--n-gen", 1, "--repetitions", 1, "--no-warmup"
    output_of(root.on_card(TOKEN_CARD, "llama-bench", "--model", model, "-ngl", 99, *once))
    _keep(made, name)


def main() -> None:
    with tempfile.TemporaryDirectory(dir=SHARED) as scratch:
        for card, layout in GEMMS:
            record_gemm(card, layout, Path(scratch))
        for name in MODELS:
            record_token(name, Path(scratch))
