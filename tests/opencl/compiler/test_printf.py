"""printf, against the C library's."""

import ctypes
import math
from functools import partial

import numpy as np
import pytest

from rukh.opencl import compiler
from tests.opencl.compiler.support import GENERATIONS, PRELUDE

_INTEGERS = "%d %5i|%-5u|%+d|% d|%05d|%8.3d|%.0d|%#o|%#x|%#06X|%hhd|%hu|%c|%-3c|"
_REALS = "%f %.0f|%#.0f|%+012.3F|%e|%-12.1E|%g|%#g|%.0G|%.17g|%a|%.0a|%#.0a|%020.3A|%.15a|"


def printed(gpu, body, items=1, size=1 << 16, options=""):
    """The API gives kernels a null buffer, so the test slips its own in."""
    source = f"""{PRELUDE}
    kernel void k(global int *status) {{ {body} }}"""
    program = compiler.build(source.encode(), gpu.target, options)
    start = compiler.printf_header(size).ljust(size, b"\xaa")
    buffer, status = gpu.to_device(np.frombuffer(start, np.uint8)), gpu.zeros(items, np.int32)
    kernel = gpu.load(program.binary)["k"]
    launcher = kernel._launcher
    launcher.add_hidden = partial(launcher.add_hidden, printf_buffer=buffer.address)
    kernel.launch(1, items, (status,))
    data = buffer.numpy().tobytes()
    text = compiler.render_printf(program, data[: compiler.printf_used(data)])
    return text.decode(), status.numpy()


def in_c(format, *values):
    text = ctypes.create_string_buffer(4096)
    ctypes.CDLL(None).snprintf(text, len(text), format.encode(), *values)
    return text.value.decode()


def test_numbers_are_printed_as_in_c(open_gpu):
    integers, reals = (
        (33, -200, 2**31 - 191),
        (0.1, -0.0, 2.5, 1e-320, 123456789.0, math.inf, 1.99999),
    )
    body, expected = "", ""
    for format, values, kind in (
        (_INTEGERS, integers, ctypes.c_int),
        (_REALS, reals, ctypes.c_double),
    ):
        for value in values:
            text, count = str(value).replace("inf", "INFINITY"), format.count("%")
            body += f'printf("{format}", {", ".join([text] * count)});'
            expected += in_c(format, *[kind(value)] * count)
    body += 'printf("%.0d|%#x|%#o|%ld %lx", 0, 0, 0, -1L << 40, -1L);'
    expected += in_c("%.0d|%#x|%#o|%ld %lx", 0, 0, 0, ctypes.c_long(-1 << 40), ctypes.c_long(-1))
    assert printed(open_gpu("gfx90a"), body)[0].split("|") == expected.split("|")


@pytest.mark.parametrize(
    "target",
    [pytest.param(t, marks=[pytest.mark.conformance] * (t != "gfx1100")) for t in GENERATIONS],
)
def test_strings_and_vectors(open_gpu, target):
    body = r"""int i = get_local_id(0);
    printf(i ? "%6s|%.2s|100%%\n" : "%s, %s\n", i ? "odd" : "even", "word");
    if (i) printf("%v3hhd %#v2hx %.1v4hlf %v2lg %v2hf %d %s", (char3)(-1, 2, 3), (ushort2)(255, 16),
                  (float4)(1, 2, 3, i), (double2)(0.5, 8), (half2)(1.5, i));"""
    assert printed(open_gpu(target), body, items=2)[0] == (
        "even, word\n   odd|wo|100%\n-1,2,3 0xff,0x10 1.0,2.0,3.0,1.0 0.5,8 1.500000,1.000000 %d %s"
    )


def test_a_full_buffer_drops_whole_calls(open_gpu):
    body = 'int i = get_local_id(0); status[i] = printf("%d\\n", i);'
    text, status = printed(open_gpu("gfx90a"), body, items=64, size=256, options="-cl-opt-disable")
    assert set(status) == {0, -1}
    assert sorted(map(int, text.split())) == np.flatnonzero(status == 0).tolist()
