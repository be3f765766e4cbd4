"""The Python API. Users reach these names through `rukh` itself."""

from rukh.api.array import DeviceArray
from rukh.api.gpu import Gpu, open
from rukh.api.kernel import Kernel
from rukh.api.module import Module

__all__ = ["DeviceArray", "Gpu", "Kernel", "Module", "open"]
