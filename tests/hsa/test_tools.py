import numpy as np
import pytest

import rukh
from rukh.hsa.environment import Environment
from tests.support.toolchain import compile_opencl

LOUD = """
def on_load(table, failed):
    print(NAME, "loads after", [name.rpartition("/")[2] for name in failed])
    allocate = table.allocate

    def aloud(pool, size, **options):
        print(NAME, "sees", size)
        return allocate(pool, size, **options)

    table.allocate = aloud
    return ACCEPTS

def on_unload():
    print(NAME, "unloads")
"""
DOUBLING = """
NO_SIGNAL = bytes(8)

def on_load(table, failed):
    def create_queue(*arguments):
        queue = table.create_intercept_queue(*arguments)
        queue.add_rewriter(lambda packets, _, write: write([packets[0][:56] + NO_SIGNAL, *packets]))
        return queue

    table.create_queue = create_queue
"""


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ()),
        ("  a.so   b.so ", ("a.so", "b.so")),
        (r'"a b.so" c\ d.so "e\"f" g\\h', ("a b.so", "c d.so", 'e"f', "g\\h")),
        ('"" "unended one', ("unended one",)),
        ("ends\\", ("ends",)),  # on which ROCr never returns
    ],
)
def test_names_are_quoted_and_escaped(text, names):
    assert Environment({"HSA_TOOLS_LIB": text}).tools == names


def test_tools_start_in_order_and_end_in_reverse(start, tmp_path, capsys):
    for name, accepts in {"a": "None", "no": "False", "bad": "table.typo", "b": "True"}.items():
        source = LOUD.replace("NAME", repr(name)).replace("ACCEPTS", accepts)
        (tmp_path / f"{name}.py").write_text(source)
    names = " ".join(f"{tmp_path}/{name}.py" for name in ["missing", "a", "no", "bad", "b", "a"])
    runtime = start("gfx90a", HSA_TOOLS_LIB=f"{names} for_rocr.so")
    runtime.memory.allocate(runtime.cpus[0].pools[0], 5)
    runtime.close()
    printed = capsys.readouterr()
    assert printed.out.splitlines() == [
        "a loads after ['missing.py']",
        "no loads after ['missing.py']",
        "bad loads after ['missing.py', 'no.py']",
        "b loads after ['missing.py', 'no.py', 'bad.py']",
        *("b sees 5", "a sees 5", "b unloads", "a unloads"),
    ]
    missing, bad = printed.err.splitlines()
    assert "missing.py' failed to load" in missing and "the table has no 'typo', only" in bad


def test_a_tool_rewrites_the_launches_of_the_python_api(tmp_path, monkeypatch):
    (tmp_path / "twice.py").write_text(DOUBLING)
    monkeypatch.setenv("HSA_TOOLS_LIB", str(tmp_path / "twice.py"))
    source = "kernel void count(global uint *total) { *total += 1; }"
    with rukh.open("gfx90a") as gpu:
        count = gpu.load(compile_opencl(source, "gfx90a"))["count"]
        total = gpu.to_device(np.zeros(1, np.uint32))
        for _ in range(600):
            count.launch(groups=(1,), group_size=(1,), args=(total,))
        assert total.numpy() == [1200]
