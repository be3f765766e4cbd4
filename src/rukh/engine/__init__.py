"""Runs waves on the CPU, as native code in two tiers."""

from rukh.engine.engine import Engine
from rukh.engine.fault import Fault, Outcome
from rukh.engine.remote import RemoteMemory
from rukh.engine.space import AddressSpace, Permission, Unmapped

__all__ = ["AddressSpace", "Engine", "Fault", "Outcome", "Permission", "RemoteMemory", "Unmapped"]
