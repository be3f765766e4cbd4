"""Launches a program, and serves it a virtual machine's driver through a preloaded library."""

from rukh.run.program import CannotRun, run_program

__all__ = ["CannotRun", "run_program"]
