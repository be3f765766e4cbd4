"""Reports what the checks find, with names, instructions and source lines."""

from rukh.checks.finding import Finding
from rukh.checks.reporter import Reporter, as_json
from rukh.checks.suppressions import in_force, read_suppressions

__all__ = ["Finding", "Reporter", "as_json", "in_force", "read_suppressions"]
