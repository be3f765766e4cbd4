"""Tool libraries and intercept queues. Stock ROCr 6.3.3 confirms what is expected of them."""

from pathlib import Path

import pytest

from tests.capi.hsa.conftest import OURS, STOCK, build_on_rocm_6, on_stock
from tests.support.clients import build_hip, build_hsa, rukh_run, run_cases

HERE = Path(__file__).parent
conformance = pytest.mark.conformance
on_both = pytest.mark.parametrize("ours", [True, pytest.param(False, marks=conformance)])
LIBRARY = "-shared", "-fPIC", "-Wl,--as-needed"


def tool(name, *options, accepts=1):
    source = HERE / "tool.c"
    return build_hsa(source, *LIBRARY, f'-DNAME="{name}"', f"-DACCEPTS={accepts}", *options)


@on_both
def test_tools_start_in_order_replace_entries_and_end_in_reverse(program, tmp_path, ours):
    spaced = tmp_path / 'a "good" one.so'
    spaced.symlink_to(tool("good"))
    late, early, named = (
        tool(name, f"-DPRIORITY={n}") for name, n in [("z", 9), ("y", 2), ("x", 5)]
    )
    refuser, quoted = tool("refuser", accepts=0), str(spaced).replace('"', '\\"')
    names = f'missing\\ one.so "{quoted}" {refuser} {named} {tool("good")}'
    command, options = ([program], {"options": OURS}) if ours else (on_stock(program), STOCK)
    done = rukh_run(
        "gfx942",
        *("sh", "-c", f'LD_PRELOAD=$LD_PRELOAD:{late}:{early}:{named} exec "$@"', "sh", *command),
        *("ask", "restart", "ask"),
        **options,
        HSA_TOOLS_LIB=names,
    )
    missing = "[missing one.so]"
    loading = [
        *(f"{name} loads with version 3 after {missing}" for name in ("good", "refuser")),
        *(f"{name} loads with version 3 after {missing} [{refuser}]" for name in "xyz"),
    ]
    chain = ["z", "y", "x", "good"]
    asking = [*(f"{name} sees 5" for name in chain), "ok ask"]
    unloading = [
        line
        for at, name in enumerate(chain)
        for line in (*(f"{n} sees 0" for n in chain[at + 1 :]), f"{name} unloads with status 0")
    ]
    session = [*loading, *asking, *unloading]
    # ROCr finds an empty name between a closing quote and the space after it.
    printed = done.stdout if ours else done.stdout.replace(" []", "")
    assert [line for line in printed.splitlines() if line != "ok restart"] == session * 2
    assert done.stderr.count("missing one.so") >= 2 and done.returncode == 0


REGISTERED = ["hsa registers 1 table as 11800 and 11800"]
LOADED = ["good loads with version 3 after [missing.so]"]


def test_rocprofiler_register_is_tried_first(program, tmp_path):
    """With a stand-in for it. One machine serves every run, to save time."""
    (tmp_path / "librocprofiler-register.so.0").symlink_to(tool("profiler", "-DREGISTER"))
    beside = "REGISTER_STATUS=0 HSA_TOOLS_ROCPROFILER_V1_TOOLS="
    runs = {
        "REGISTER_STATUS=0": [*REGISTERED, "profiler sees 5"],
        f"{beside}No": [*REGISTERED, "profiler sees 5"],
        f"{beside}on": [*REGISTERED, *LOADED, "good sees 5", "profiler sees 5"],
        "REGISTER_STATUS=1": [*REGISTERED, *LOADED, "good sees 5"],
        "REGISTER_STATUS=2 HSA_TOOLS_REPORT_REGISTER_FAILURE=1": [
            *REGISTERED,
            *LOADED,
            "good sees 5",
        ],
        "HSA_TOOLS_DISABLE_REGISTER=1": [*LOADED, "good sees 5"],
    }
    done = rukh_run(
        "gfx942",
        *("sh", "-ec", "".join(f'{variables} "$0" ask; echo ==\n' for variables in runs), program),
        options=OURS,
        LD_LIBRARY_PATH=str(tmp_path),
        HSA_TOOLS_LIB=f"missing.so {tool('good')}",
        HSA_TOOLS_REPORT_LOAD_FAILURE="0",
    )
    outputs = done.stdout.split("==\n")[:-1]
    assert [output.partition("ok ask")[0].splitlines() for output in outputs] == [*runs.values()]
    assert done.stderr == "rukh: rocprofiler-register returned status 2: no tools at 100%s\n"


PYTHON_TOOL = """
def on_load(table, failed):
    def rewrite(packets, index, write):
        print("packet", index, "of type", packets[0][0], flush=True)
        write(packets)

    def create_queue(*arguments):
        queue = table.create_intercept_queue(*arguments)
        queue.add_rewriter(rewrite)
        return queue

    table.create_queue = create_queue
"""


def test_a_python_tool_rewrites_a_c_programs_packets(program, kernels, tmp_path):
    (tmp_path / "spy.py").write_text(PYTHON_TOOL)
    variables = {"HSA_TOOLS_LIB": f"{tmp_path}/spy.py", "KERNELS": kernels("gfx942")}
    printed = run_cases("gfx942", program, "kernel", "trap", options=OURS, **variables)
    assert printed == ["packet 0 of type 2"] * 2


@pytest.fixture(scope="module")
def table():
    return build_on_rocm_6(HERE / "table.cpp", *LIBRARY)


@pytest.fixture
def intercept(table, kernels):
    def run(*cases, runtime="rukh", **variables):
        program = build_on_rocm_6(HERE / "intercept.c", table)
        options = "--runtime", runtime
        run_cases(
            "gfx942", program, *cases, options=options, KERNELS=kernels("gfx942"), **variables
        )

    return run


@conformance
@pytest.mark.parametrize("runtime", ["rukh", "stock"])
def test_intercept_queues_and_events_for_tools(intercept, runtime):
    cases = "creation newest_first bounds markers retry scratch errors"
    if runtime == "rukh":  # ROCr crashes in the first, hangs in the second, and logs nothing
        cases = f"overflow rung_by_a_gpu own_queues {cases}"
    intercept(*cases.split(), runtime=runtime)


@conformance
def test_eight_threads_push_a_million_packets(intercept):
    intercept("stress", PACKETS="1000000")


@conformance
def test_a_tool_sees_the_same_dispatches_of_hip_as_on_rocr(table):
    program = build_hip(HERE.parents[1] / "run/programs/features.hip", "6.3.3", "gfx942")
    variables = {"HSA_TOOLS_LIB": str(table), "COUNT_DISPATCHES": "1"}
    ours, theirs = (
        run_cases(
            "gfx942", program, "vector_add", "graphs", "scratch", options=options, **variables
        )
        for options in (OURS, ())
    )
    assert sorted(ours) == sorted(theirs) and len(ours) > 3
