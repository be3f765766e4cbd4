"""The hardware queues of a GPU's copy engines, which all processes compete for."""

import errno
import threading

from rukh.kfd import abi
from rukh.kfd.local import require
from rukh.kfd.topology import Node

_USUAL_QUEUES = 8  # of an engine, for a topology that does not say


class SdmaSlots:
    """Engines are numbered from those for PCIe on to those for XGMI. Any thread may use it."""

    def __init__(self, node: Node) -> None:
        self._pcie_engines = node.number("num_sdma_engines")
        engines = self._pcie_engines + node.number("num_sdma_xgmi_engines")
        self._free = [node.number("num_sdma_queues_per_engine") or _USUAL_QUEUES] * engines
        self._lock = threading.Lock()

    def take(self, queue_type: int, wanted_engine: int) -> int:
        """Takes a slot for a queue of one of the SDMA types, and gives its engine."""
        if queue_type == abi.KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID:
            require(wanted_engine < len(self._free))
            engines = range(wanted_engine, wanted_engine + 1)
        elif queue_type == abi.KFD_IOC_QUEUE_TYPE_SDMA_XGMI:
            engines = range(self._pcie_engines, len(self._free))
        else:
            engines = range(self._pcie_engines)
        with self._lock:
            require(any(self._free[engine] for engine in engines), errno.ENOMEM)
            engine = max(engines, key=self._free.__getitem__)
            self._free[engine] -= 1
            return engine

    def give_back(self, engine: int) -> None:
        with self._lock:
            self._free[engine] += 1
