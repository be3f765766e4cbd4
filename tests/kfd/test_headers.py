"""Holds every layout and constant against what a C compiler makes of the real headers."""

import ctypes
import re
import subprocess

import pytest

from rukh.kfd import abi, aql, drm, topology

HEADERS = ["stddef.h", "stdio.h", "linux/kfd_ioctl.h", "linux/kfd_sysfs.h", "libdrm/amdgpu_drm.h"]
HEADERS += [f"hsa/{name}.h" for name in ("hsa_ext_amd", "amd_hsa_queue", "amd_hsa_signal")]

# The first is newer than some distributions' headers, and the others are in none.
NOT_IN_HEADERS = {"KFD_IOC_ALLOC_MEM_FLAGS_EXT_COHERENT", "AMD_AQL_FORMAT_PM4_IB"}
# Likewise; stock ROCr's use of them is their test.
NOT_IN_HEADERS |= {name for name in vars(abi) if re.search("ipc_|export_dmabuf", name.lower())}
NOT_IN_HEADERS |= {"kfd_hsa_signal_event_data", "KFD_IOCTL_MINOR_VERSION"}
# Debian's ROCm is too old for these. tests/hsa/test_scratch.py has their layout.
NOT_IN_HEADERS |= {name for name in vars(aql) if re.search("ASYNC_RECLAIM|_v2_t", name)}
# The inner structures of C that are flattened here.
C_FIELDS = {
    "hsa_amd_barrier_value_packet_t": {
        name: f"header.{name}" for name in ("header", "AmdFormat", "reserved")
    },
    "drm_amdgpu_info": {
        name: f"read_mmr_reg.{name}" for name in ("dword_offset", "count", "instance", "flags")
    },
    "drm_amdgpu_gem_metadata": {
        name: f"data.{name}" for name in ("flags", "tiling_info", "data_size_bytes", "data")
    },
}
# Their sizes depend on the headers' version.
GROWING = {"drm_amdgpu_gem_va", "drm_amdgpu_gem_op", "drm_amdgpu_info_device"}
GROWING |= {"kfd_ioctl_create_queue_args"}


def facts(module):
    """What the module claims, as C expressions and their values."""
    for name, value in vars(module).items():
        if name in NOT_IN_HEADERS:
            continue
        grows = name.startswith("DRM_IOCTL_") and drm.ARGUMENTS[value].__name__ in GROWING
        if grows or name == "AMDKFD_IOC_CREATE_QUEUE":
            yield f"(unsigned)({name}) & 0xC000FFFF", value & 0xC000FFFF
        elif name.startswith(("KFD_", "AMDKFD_", "HSA_", "AMD_", "AMDGPU_", "DRM_")):
            yield f"(unsigned)({name})", value & 0xFFFFFFFF
        elif name.startswith(("kfd_", "drm_")) or name.endswith("_t"):
            c_type = name if name.endswith("_t") else f"struct {name}"
            if name not in GROWING:
                yield f"sizeof({c_type})", ctypes.sizeof(value)
            for field, _ in value._fields_:
                if not field.startswith(("_", "reserved") if name == "amd_queue_t" else "_"):
                    c_field = C_FIELDS.get(name, {}).get(field, field)
                    yield f"offsetof({c_type}, {c_field})", getattr(value, field).offset
                    yield f"sizeof((({c_type} *)0)->{c_field})", getattr(value, field).size


@pytest.mark.parametrize("module", [abi, aql, drm, topology])
def test_agrees_with_the_headers(module, tmp_path):
    claimed = dict(facts(module))
    lines = [f"#include <{header}>" for header in HEADERS]
    lines += ["int main(void) {", *(f'printf("%lu\\n", (long)({c}));' for c in claimed), "}"]
    (tmp_path / "facts.c").write_text("\n".join(lines))
    # Debian ships no drm/drm.h, which kfd_ioctl.h includes for its integer types alone.
    (tmp_path / "drm").mkdir()
    (tmp_path / "drm/drm.h").write_text("#include <linux/types.h>")
    subprocess.run(["cc", "-I.", "facts.c", "-o", "facts"], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "facts"]).split()
    assert len(claimed) > 10
    assert claimed == dict(zip(claimed, map(int, printed), strict=True))


def test_pm4_packet_fills_a_slot():
    assert ctypes.sizeof(aql.amd_aql_pm4_ib) == 64
    assert aql.amd_aql_pm4_ib.completion_signal.offset == 56
    assert aql.pm4_header(aql.PM4_INDIRECT_BUFFER, 4) == 0xC0023F00
