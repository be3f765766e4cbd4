"""Reports what the checks find, with names, instructions and source lines."""

from rukh.report.finding import Finding
from rukh.report.reporter import Reporter, as_json
from rukh.report.suppressions import read_suppressions

__all__ = ["Finding", "Reporter", "as_json", "read_suppressions"]
