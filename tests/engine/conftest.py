from contextlib import contextmanager

import pytest

from rukh.engine.cpu import tiering
from rukh.llvm.jit import Jit
from tests.engine import forcing


class Compiled:
    """What has been compiled into regions."""

    def __init__(self):
        self.blocks, self.rounds = [], 0
        self.text = ""  # the LLVM IR of those for single waves
        self.latest = []  # the blocks of the last round
        self.most_rounds = None
        self.failures = 0  # of guards, while it was frozen
        self.threaded = None  # the code of the kernel that was compiled last

    @property
    def wide(self):
        return [block for block in self.blocks if block.ir and block.ir.is_wide]

    @contextmanager
    def _allowing(self, rounds):
        self.most_rounds = self.rounds + rounds
        yield
        self.most_rounds = None

    @contextmanager
    def frozen(self):
        """Nothing more is compiled meanwhile."""
        with self._allowing(0):
            yield
        self.failures += sum(sum(each.column("failures")) for each in self.threaded.stretches)

    def once_more(self):
        return self._allowing(1)


@pytest.fixture
def compiled(monkeypatch):
    """Launches then wait for the compiler, and no kernel is found in the cache."""
    seen = Compiled()
    compile_regions, compile_text = tiering.compile_regions, Jit.compile
    on_warm = tiering.Tiering.on_warm

    def noting_regions(regions, shape, threaded, jit):
        seen.latest = [block for region in regions for block in region.blocks.values()]
        seen.blocks += seen.latest
        seen.rounds, seen.threaded = seen.rounds + 1, threaded
        return compile_regions(regions, shape, threaded, jit)

    def noting_text(jit, text, key=None):
        functions = [] if key else text.split("define ")
        seen.text += "define ".join(each for each in functions if "@wide_" not in each[:40])
        return compile_text(jit, text, key)

    def if_allowed(self):
        if seen.rounds != seen.most_rounds:
            on_warm(self)

    forcing.policy(monkeypatch, waits_for_compiler=True, remembers=False, first_launch_seconds=0)
    monkeypatch.setattr(tiering, "compile_regions", noting_regions)
    monkeypatch.setattr(Jit, "compile", noting_text)
    monkeypatch.setattr(tiering.Tiering, "on_warm", if_allowed)
    return seen
