"""`rukh demo`: the Mandelbrot set, computed on a virtual GPU and checked against NumPy."""

import time

import numpy as np
from numpy.typing import NDArray

from rukh import api, lang
from rukh.demo.picture import CELL_HEIGHT, CELL_WIDTH, draw
from rukh.engine.cpu.compiler import wait_until_idle
from rukh.errors import RukhError
from rukh.lang import Pointer, f32, u32
from rukh.settings import Settings

DEFAULT_GPU = "mi300x"
WIDTH, HEIGHT = 78 * CELL_WIDTH, 26 * CELL_HEIGHT
GROUP_SIDE = 16
LIMIT = 256
LEFT, TOP, PITCH = np.float32(-2.4), np.float32(-1.15), np.float32(2.3 / HEIGHT)


@lang.kernel(group_size=(GROUP_SIDE, GROUP_SIDE))
def mandelbrot(
    steps: Pointer[u32], width: u32, left: f32, top: f32, pitch: f32, limit: u32
) -> None:
    """For each pixel, the steps that its point takes to escape, up to `limit`."""
    column, row = lang.global_id(0), lang.global_id(1)
    cx, cy = left + column * pitch, top + row * pitch
    x = y = f32(0)
    step = u32(0)
    while step < limit and x * x + y * y <= 4:
        x, y = x * x - y * y + cx, 2 * x * y + cy
        step += 1
    steps[row * width + column] = step


def on_gpu(gpu: api.Gpu) -> tuple[NDArray[np.uint32], float]:
    """Each pixel's steps, and the seconds that a launch took once its code was translated."""
    seconds: list[float] = []
    while len(seconds) < 3:
        steps = gpu.empty((HEIGHT, WIDTH), np.uint32)
        start = time.perf_counter()
        mandelbrot.launch(
            groups=(WIDTH // GROUP_SIDE, HEIGHT // GROUP_SIDE),
            group_size=(GROUP_SIDE, GROUP_SIDE),
            args=(steps, WIDTH, LEFT, TOP, PITCH, LIMIT),
        )
        gpu.synchronize()
        seconds.append(time.perf_counter() - start)
        if wait_until_idle():
            seconds.clear()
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
