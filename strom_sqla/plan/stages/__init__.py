"""Cuts a plan that is too large for one run, or for one device, into stages that each run in pieces."""

from strom_sqla.plan.buckets import BUCKETS
from strom_sqla.plan.stages.cutting import stages
from strom_sqla.plan.stages.stage import Buckets, Divided, Limits, Stage, Task

__all__ = ["BUCKETS", "Buckets", "Divided", "Limits", "Stage", "Task", "stages"]
