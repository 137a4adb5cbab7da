"""Runs a generated program on a device, and decodes its result."""

from strom_sqla.execution.parameters import Verdicts
from strom_sqla.execution.prepared import PreparedPlan
from strom_sqla.execution.rankings import Ranks, Unranked
from strom_sqla.execution.result import OperatorRows, Result
from strom_sqla.execution.run import KernelFault, Undecided

__all__ = ["KernelFault", "OperatorRows", "PreparedPlan", "Ranks", "Result", "Undecided", "Unranked", "Verdicts"]
