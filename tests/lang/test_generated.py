"""Random functions give on the GPU what they give in Python, or are refused."""

from collections import Counter

import numpy as np
import pytest

import rukh
from rukh import lang
from tests.lang import generator

ROWS = 64


@rukh.kernel
def apply(function, out, inputs):
    row = lang.thread_id()
    lang.store(out + 3 * row, function(*[column[row] for column in inputs]))


def in_python(function, row):
    try:
        return [float(number) for number in function(*row)]
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return None


def on_gpu(gpu, function, columns, rows):
    out = gpu.empty((len(rows), 3), np.float64)
    apply.launch(1, len(rows), (function, out, [gpu.to_device(c[rows]) for c in columns]))
    return out.numpy().tolist()


def outcome(get_gpu, path, seed):
    text, columns = generator.source(seed), generator.arguments(seed, ROWS)
    path.write_text(generator.PRELUDE + text)
    code, expected = compile(path.read_text(), path, "exec"), []

    def fresh():  # for each call, since a function may change a global
        exec(code, names := {"__name__": "generated"})
        return names["function"]

    for row in zip(*(column.tolist() for column in columns), strict=True):
        expected.append(in_python(fresh(), row))
    returning = [at for at, result in enumerate(expected) if result]
    raising = [at for at, result in enumerate(expected) if not result]
    function = fresh()
    try:
        if returning:
            got = on_gpu(get_gpu(), function, columns, returning)
            assert got == [expected[at] for at in returning], f"seed {seed}:\n{text}"
        if raising:
            with pytest.raises(rukh.KernelError, match="trap"):
                on_gpu(get_gpu(), function, columns, raising[:1])
    except rukh.CompileError as error:
        assert "LLVM" not in str(error)
        return "refused"
    return "agreed"


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("count", [40, pytest.param(2000, marks=pytest.mark.conformance)])
def test_pythons_result_or_a_compile_error(gpus, tmp_path, count):
    """Where Python raises, the kernel must trap."""
    outcomes = Counter(
        outcome(lambda: gpus("gfx942", "1"), tmp_path / f"f{seed}.py", seed)
        for seed in range(count)
    )
    print(dict(outcomes))
    assert outcomes["agreed"] > count / 2
