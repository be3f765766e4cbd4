"""Times the kernels of one llama.cpp token, on the card and on the CPU engine with all cores.

They are recordings from `bench.cuda record`, of models with those shapes and random weights. The
engines must agree in all that the token writes, and with the recordings in its logits.
"""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from bench.cuda.record import FOLDER, MODELS
from bench.cuda.staging import Memory, Stage
from bench.cuda.timing import seconds
from bench.suite import show, warm_up
from rukh import replay
from rukh.replay import Recording


def _run_afresh(recordings: Sequence[Recording], memory: Memory, stage: Stage) -> list[bytes]:
    """Gives all that the token writes. It overwrites its own input, so memory is filled first."""
    stage.fill(memory)
    stage.launch()
    stage.wait()
    logits = recordings[-1].writes
    assert all(stage.space.read(*place) == logits.read(*place) for place in logits.ranges())
    assert not stage.fallbacks()
    places = (place for each in recordings for place in each.writes.ranges())
    return [stage.space.read(*place) for place in places]


def measure(
    recordings: Sequence[Recording], memory: Memory, engine: str
) -> tuple[float, list[bytes]]:
    with Stage(recordings, memory, engine) as stage:
        outputs = _run_afresh(recordings, memory, stage)
        warm_up(lambda: (stage.launch(), stage.wait()))
        taken = seconds(stage.launch, stage.wait, launches=1, runs=11)
        assert _run_afresh(recordings, memory, stage) == outputs
        return taken, outputs


def main(*names: str) -> None:
    rows = []
    for name in names or MODELS:
        with ThreadPoolExecutor() as pool:
            recordings = list(pool.map(replay.load, sorted((FOLDER / name).iterdir())))
        memory = Memory(recordings)
        (cpu, expected), (card, got) = (measure(recordings, memory, it) for it in ("cpu", "cuda"))
        assert got == expected
        rows.append(
            [name, len(recordings), f"{1e3 * cpu:.1f}", f"{1e3 * card:.2f}", f"{cpu / card:.1f}"]
        )
        print(*rows[-1], file=sys.stderr)
    show(["Model's shape", "Kernels", "CPU engine, ms", "Card, ms", "Times faster"], rows)
