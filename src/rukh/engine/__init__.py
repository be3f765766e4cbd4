"""Runs waves. This package has what every engine offers; `cpu` and `cuda` are the engines."""

from rukh.engine.fault import Fault, Outcome
from rukh.engine.protocols import AddressSpace, Engine, Observer

__all__ = ["AddressSpace", "Engine", "Fault", "Observer", "Outcome"]
