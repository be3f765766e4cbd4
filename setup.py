"""Builds each package's `native/` folder into its `_native` cffi module.

`native/api.h` declares what Python sees; every `.c` file beside it is compiled in. The CPU engine
then builds its common handlers.
"""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from cffi import FFI
from setuptools import Command, Extension, setup
from setuptools.command.build import build

SOURCE = Path("src/rukh")
PRELOAD_VERSIONS = f"-Wl,--version-script={SOURCE}/run/preload/exports.map"
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
DIRECTIVE = re.compile(r"^#.*", re.MULTILINE)
# Whether the build is for other machines too, as that of scripts/make-wheel is.
IS_PORTABLE = os.environ.get("RUKH_PORTABLE") == "1"


def declarations(header: Path) -> str:
    """The header as cffi wants it: the project's own includes expanded, no directives."""
    text = INCLUDE.sub(lambda found: declarations(header.parent / found[1]), header.read_text())
    return DIRECTIVE.sub("", text)


def extension(header: Path) -> Extension:
    package = ".".join(header.parent.parent.relative_to(SOURCE).parts)
    name = f"rukh.{package}._native"
    wrapper = Path("build", f"{package.replace('.', '_')}_native.c")
    wrapper.parent.mkdir(exist_ok=True)
    ffi = FFI()
    ffi.cdef(declarations(header))
    ffi.set_source(name, '#include "api.h"')
    ffi.emit_c_code(str(wrapper))
    return Extension(
        name,
        sources=[str(wrapper), *sorted(map(str, header.parent.glob("*.c")))],
        depends=sorted(map(str, SOURCE.glob("**/native/*.h"))),
        include_dirs=[str(header.parent)],
        define_macros=[("_GNU_SOURCE", None)],
        extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-fvisibility=hidden"],
        libraries=["m", "pthread"],
        py_limited_api=True,
    )


def library(name: str, sources: list[str], *link_options: str) -> Extension:
    """No Python module, but a plain library for `rukh run` to load into other programs."""
    return Extension(
        f"rukh.{name}",
        sources=sorted(str(path) for pattern in sources for path in SOURCE.glob(pattern)),
        depends=sorted(map(str, [*SOURCE.glob("**/*.h"), *SOURCE.glob("**/*.map")])),
        define_macros=[("_GNU_SOURCE", None)],
        extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-fvisibility=hidden"],
        extra_link_args=list(link_options),
        libraries=["dl", "pthread"],
        py_limited_api=True,
    )


def stub(api: str, soname: str, *options: str, shares: Sequence[str] = ()) -> Extension:
    """The library that stands in for a C API, and forwards its calls to the service."""
    folder = f"capi/{api}/stub"
    exports = f"-Wl,-soname={soname},--version-script={SOURCE / folder}/exports.map"
    sources = ["rpc/stub/*.c", f"{folder}/*.c", *shares]
    return library(f"capi.{api}._{api}", sources, exports, *options)


class BuildHandlers(Command):
    """Runs the engine that has just been built, to make its common handlers."""

    editable_mode = False  # setuptools sets it

    def initialize_options(self) -> None:
        self.build_lib = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build_ext", ("build_lib", "build_lib"))

    def run(self) -> None:
        packages = SOURCE.parent if self.editable_mode else self.build_lib
        sys.path.insert(0, str(packages))
        sys.dont_write_bytecode = True  # or it would go into the wheel
        from rukh.engine.cpu.prebuilding import own_level, write_pack
        from rukh.llvm.host import architectures_levels

        for level in architectures_levels() if IS_PORTABLE else [own_level()]:
            write_pack(level)


class Build(build):
    # A list, since plugins of setuptools append to it.
    sub_commands = [*build.sub_commands, ("build_handlers", None)]  # noqa: RUF012


setup(
    cmdclass={"build": Build, "build_handlers": BuildHandlers},
    ext_modules=[
        *map(extension, sorted(SOURCE.glob("**/native/api.h"))),
        library("run._preload", ["run/preload/*.c"], PRELOAD_VERSIONS),
        library("run._preload_checked", ["run/preload/**/*.c"], PRELOAD_VERSIONS),
        stub("hsa", "libhsa-runtime64.so.1", shares=["hsa/native/intercept.c"]),
        # Its table must lead to its own functions, and not to the ICD loader's of the same names.
        stub("opencl", "librukh-opencl.so", "-Wl,-Bsymbolic-functions"),
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
