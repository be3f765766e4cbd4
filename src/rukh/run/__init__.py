"""Serves a virtual machine to other processes, which reach it through a preloaded library."""

from rukh.run.program import CannotRun, run_program

__all__ = ["CannotRun", "run_program"]
