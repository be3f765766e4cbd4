"""The stub and its tables, against the real headers and the real library."""

import re
import runpy
from pathlib import Path

from rukh.capi.hsa import service, system
from tests.capi.hsa.signatures import c_parameters
from tests.support.toolchain import run_tool

SCRIPT = runpy.run_path(str(Path(__file__).parents[3] / "scripts/make_hsa_stub.py"))
STUB = Path(service.__file__).with_name("_hsa.abi3.so")
DEBIAN = Path("/usr/include/hsa")
HEADERS = SCRIPT["Headers"](DEBIAN, SCRIPT["INCLUDES"])


def exports(library):
    return set(re.findall(r" T (hsa_\S+)", run_tool("nm", "-D", library)))


def test_the_tables_have_all_that_debians_headers_do():
    for path, text in SCRIPT["tables"](DEBIAN).items():
        assert set(text.splitlines()) - set(path.read_text().splitlines()) == set()


def test_the_stub_exports_every_function_with_rocrs_version():
    declared = HEADERS.prototypes(r"hsa_\w+")
    assert len(declared) > 200
    assert {f"{name}@@ROCR_1" for name in declared} <= exports(STUB)
    assert "[libhsa-runtime64.so.1]" in run_tool("readelf", "-d", STUB)


def test_each_function_takes_as_many_arguments_as_its_prototype():
    forwarded = re.findall(r"(hsa_\w+), \((.*?)\)", SCRIPT["FUNCTIONS"].read_text())
    counts = {name: len(re.findall(r"u\d+ ", parameters)) for name, parameters in forwarded}
    for name in [name for name in service.SERVED if name.startswith("hsa_")]:
        assert len(list(c_parameters(service.SERVED[name]))) == counts[name], name


def test_the_loaders_table_is_in_the_headers_order():
    latest = re.search(r"loader_1_03_pfn_s \{.*?\}", HEADERS.text)[0]
    assert tuple(re.findall(r"\* ?(hsa_ven_amd_loader_\w+)\)", latest)) == system.LOADER_TABLE


def test_the_manual_lists_what_is_unsupported():
    assert SCRIPT["MANUAL"].read_text() == SCRIPT["manual"]()
