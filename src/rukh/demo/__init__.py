"""`rukh demo`: the Mandelbrot set, computed on a virtual GPU and checked against NumPy.

`mandelbrot.hsaco` is a bundle that scripts/build_demo.py builds from `mandelbrot.cl`.
"""

import time
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from rukh import api
from rukh.demo.picture import CELL_HEIGHT, CELL_WIDTH, draw
from rukh.errors import RukhError
from rukh.settings import Settings

DEFAULT_GPU = "mi300x"
WIDTH, HEIGHT = 78 * CELL_WIDTH, 26 * CELL_HEIGHT
GROUP_SIDE = 16
LIMIT = 256
LEFT, TOP, PITCH = np.float32(-2.4), np.float32(-1.15), np.float32(2.3 / HEIGHT)


def on_gpu(gpu: api.Gpu) -> tuple[NDArray[np.uint32], float]:
    """Each pixel's steps, and the seconds that a launch took once its code was translated."""
    kernel = gpu.load((files(__name__) / "mandelbrot.hsaco").read_bytes())["mandelbrot"]
    seconds = []
    for _ in range(3):
        steps = gpu.empty((HEIGHT, WIDTH), np.uint32)
        start = time.perf_counter()
        kernel.launch(
            groups=(WIDTH // GROUP_SIDE, HEIGHT // GROUP_SIDE),
            group_size=(GROUP_SIDE, GROUP_SIDE),
            args=(steps, WIDTH, LEFT, TOP, PITCH, LIMIT),
        )
        gpu.synchronize()
        seconds.append(time.perf_counter() - start)
    return steps.numpy(), min(seconds)


def with_numpy() -> tuple[NDArray[np.uint32], float]:
    """The same, from the same float32 operations on the points that have not yet escaped."""
    start = time.perf_counter()
    rows, columns = np.indices((HEIGHT, WIDTH), np.float32).reshape(2, -1)
    cx, cy = LEFT + columns * PITCH, TOP + rows * PITCH
    x, y, pixels = np.zeros_like(cx), np.zeros_like(cy), np.arange(cx.size)
    steps = np.full(cx.size, LIMIT, np.uint32)
    for step in range(LIMIT):
        inside = x * x + y * y <= 4
        steps[pixels[~inside]] = step
        x, y, cx, cy, pixels = (values[inside] for values in (x, y, cx, cy, pixels))
        x, y = x * x - y * y + cx, 2 * x * y + cy
    return steps.reshape(HEIGHT, WIDTH), time.perf_counter() - start


def run(name: str | None, colour: bool) -> str:
    """The picture and the figures. A wrong pixel is an error."""
    settings = Settings.from_environment()
    with api.open((settings.gpu or DEFAULT_GPU) if name is None else name) as gpu:
        steps, seconds = on_gpu(gpu)
    expected, numpy_seconds = with_numpy()
    if wrong := np.count_nonzero(steps != expected):
        raise RukhError(f"{wrong} of {steps.size} pixels differ from NumPy's: a bug in Rukh")
    total = int(steps.sum())
    threads = f"{settings.threads} thread{'s' * (settings.threads > 1)}"
    return (
        f"{draw(steps, LIMIT, colour)}\n\n"
        f"The Mandelbrot set, from {gpu.target} machine code on a virtual {gpu.name}.\n"
        f"All {steps.size:,} pixels match NumPy exactly.\n"
        f"{total / 1e6:.1f} million iterations in {seconds * 1e3:.1f} ms on {threads}: "
        f"{total / seconds / 1e6:,.0f} million a second\n"
        f"(NumPy, on one: {total / numpy_seconds / 1e6:,.0f} million a second)."
    )
