"""The environment variables of ROCm's runtime that this one honours, read in one place."""

import re
from collections.abc import Mapping

from rukh.hsa.cu_masks import parse_masks
from rukh.hsa.status import HsaError

_OVERRIDE = re.compile(r"HSA_OVERRIDE_GFX_VERSION(?:_([0-9]{1,9}))?")
_VERSION = re.compile(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})")
_OFF = re.compile("0+|off|false|no|n|f", re.IGNORECASE)
_TOOL_NAME = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"?|[^ "\\])+""", re.DOTALL)


class Environment:
    def __init__(self, variables: Mapping[str, str]) -> None:
        def size(name: str, default: int) -> int:
            text = variables.get(name, "").strip()
            if text and not re.fullmatch("[0-9]{1,20}", text):
                raise HsaError(f"{name} is {text!r}; give a number of bytes")
            return int(text or default)

        self.visible_devices = variables.get("ROCR_VISIBLE_DEVICES")
        # A `gfx_target_version` by KFD node; under None, the one for all other nodes.
        self.version_overrides = {
            int(match[1]) if match[1] else None: _version(name, value.strip())
            for name, value in variables.items()
            if (match := _OVERRIDE.fullmatch(name)) and value.strip()
        }
        self.cu_masks = parse_masks(variables.get("HSA_CU_MASK", ""))
        self.use_svm = variables.get("HSA_USE_SVM") != "0"
        self.xnack = {"0": False, "1": True}.get(variables.get("HSA_XNACK", ""))  # or the driver's
        self.force_fine_grain_pcie = variables.get("HSA_FORCE_FINE_GRAIN_PCIE") == "1"
        self.scratch_single_limit = size("HSA_SCRATCH_SINGLE_LIMIT", 140 << 20)
        self.reclaim_scratch = variables.get("HSA_NO_SCRATCH_RECLAIM") != "1"
        self.async_reclaim = variables.get("HSA_ENABLE_SCRATCH_ASYNC_RECLAIM") != "0"
        # In place of the other limit where that is on; zero for the usual.
        self.async_single_limit = size("HSA_SCRATCH_SINGLE_LIMIT_ASYNC", 0)
        self.alternate_scratch = variables.get("HSA_ENABLE_SCRATCH_ALT") == "1"
        self.use_sdma = variables.get("HSA_ENABLE_SDMA") != "0"
        # A GPU's copies of its own memory are kernels from this size.
        self.force_sdma_bytes = size("HSA_FORCE_SDMA_SIZE", 1 << 20)
        self.large_copy_packets = variables.get("HSA_ENABLE_SDMA_COPY_SIZE_OVERRIDE") != "0"
        self.fault_message = variables.get("HSA_ENABLE_VM_FAULT_MESSAGE") != "0"
        self.tools = _tool_names(variables.get("HSA_TOOLS_LIB", ""))
        self.report_tool_failures = variables.get("HSA_TOOLS_REPORT_LOAD_FAILURE") != "0"
        # These three are about rocprofiler-register.
        self.use_register = variables.get("HSA_TOOLS_DISABLE_REGISTER") != "1"
        self.report_register_failure = variables.get("HSA_TOOLS_REPORT_REGISTER_FAILURE") == "1"
        beside = variables.get("HSA_TOOLS_ROCPROFILER_V1_TOOLS", "0")
        self.tools_beside_register = not _OFF.fullmatch(beside)


def _tool_names(text: str) -> tuple[str, ...]:
    """Spaces part them, except within double quotes or after a backslash."""
    names = (re.sub(r'(?s)\\(.)|"', r"\1", word) for word in _TOOL_NAME.findall(text))
    return tuple(filter(None, names))


def _version(name: str, text: str) -> int:
    match = _VERSION.fullmatch(text)
    if not match:
        raise HsaError(f"{name} is {text!r}; give major.minor.stepping, such as 10.3.0")
    major, minor, stepping = map(int, match.groups())
    return major * 10000 + minor * 100 + stepping
