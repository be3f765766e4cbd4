"""An instruction may have more parameters than a record holds."""

import numpy as np
import pytest

from rukh.analysis import decode_cache
from tests.support.machine import Machine, random_words

PADDING = tuple(f"unused{n}" for n in range(24))


@pytest.fixture
def long_lds_reads(monkeypatch):
    """Puts unused fields before the offset of `ds_read_b32`, which is its last parameter."""
    plain = decode_cache.bind

    def bind(instruction, *context):
        bound = plain(instruction, *context)
        if instruction.name != "ds_read_b32":
            return bound
        (layout,) = bound.form.parts
        assert layout.variable == ("offset",)
        form = bound.form._replace(parts=(layout._replace(variable=(*PADDING, "offset")),))
        *registers, offset = bound.parameters
        return bound._replace(form=form, parameters=(*registers, *[0] * len(PADDING), offset))

    monkeypatch.setattr(decode_cache, "bind", bind)
    decode_cache.shared_instructions.cache_clear()
    yield
    decode_cache.shared_instructions.cache_clear()


def test_the_last_parameter_counts(open_gpu, tier, long_lds_reads):
    machine, memory = Machine(open_gpu("gfx90a", tier), "gfx90a", 64), random_words(256)
    wave = machine.wave([f"ds_read_b32 v20, v1 offset:{4 * n}" for n in (5, 77)], lds=1024)
    results, _ = wave.run(machine.masks[0], [4 * machine.lanes], memory)
    np.testing.assert_array_equal(results[:, :, 0], [memory[5:69], memory[77:141]])
