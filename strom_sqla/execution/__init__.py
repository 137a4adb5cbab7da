"""Runs plans on devices, whole or in stages, and decodes their results."""

from strom_sqla.execution.context import Execution, NeedsDatabase, Unbuilt
from strom_sqla.execution.parameters import Verdicts
from strom_sqla.execution.prepared import PreparedPlan
from strom_sqla.execution.processors import Devices, Processor, Runnable
from strom_sqla.execution.rankings import Ranks, Unranked
from strom_sqla.execution.result import DevicePart, KernelTime, OperatorRows, Result
from strom_sqla.execution.run import KernelFault, Undecided

__all__ = [
    "DevicePart",
    "Devices",
    "Execution",
    "KernelFault",
    "KernelTime",
    "NeedsDatabase",
    "OperatorRows",
    "PreparedPlan",
    "Processor",
    "Ranks",
    "Result",
    "Runnable",
    "Unbuilt",
    "Undecided",
    "Unranked",
    "Verdicts",
]
