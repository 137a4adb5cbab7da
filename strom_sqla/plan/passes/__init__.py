"""The optimizer: its passes, in order. Each keeps the number, order and types of the plan's outputs."""

from collections.abc import Callable

from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.building import renumbered
from strom_sqla.plan.nodes import Node
from strom_sqla.plan.passes.optimizations.aggregate_early import aggregate_early
from strom_sqla.plan.passes.optimizations.check_float_sums import check_float_sums
from strom_sqla.plan.passes.optimizations.drop_duplicate_matches import drop_duplicate_matches
from strom_sqla.plan.passes.optimizations.drop_group_keys import drop_group_keys
from strom_sqla.plan.passes.optimizations.drop_null_checks import drop_null_checks
from strom_sqla.plan.passes.optimizations.flip_left_joins import flip_left_joins
from strom_sqla.plan.passes.optimizations.order_conditions import order_conditions
from strom_sqla.plan.passes.optimizations.order_joins import order_joins
from strom_sqla.plan.passes.optimizations.reduce_builds import reduce_builds
from strom_sqla.plan.passes.optimizations.relax_single_joins import relax_single_joins
from strom_sqla.plan.passes.optimizations.skip_deleted import skip_deleted
from strom_sqla.plan.passes.optimizations.thin_ranked import thin_ranked
from strom_sqla.plan.passes.rewrites.decorrelate import decorrelate
from strom_sqla.plan.passes.rewrites.drop_sorts import drop_sorts
from strom_sqla.plan.passes.rewrites.filter_shared import filter_shared
from strom_sqla.plan.passes.rewrites.inline_shared import inline_shared
from strom_sqla.plan.passes.rewrites.join_subqueries import join_subqueries
from strom_sqla.plan.passes.rewrites.lower_full_joins import lower_full_joins
from strom_sqla.plan.passes.rewrites.lower_group_values import lower_group_values
from strom_sqla.plan.passes.rewrites.lower_grouping_sets import lower_grouping_sets
from strom_sqla.plan.passes.rewrites.lower_moments import lower_moments
from strom_sqla.plan.passes.rewrites.lower_percentiles import lower_percentiles
from strom_sqla.plan.passes.rewrites.prune_columns import prune_columns
from strom_sqla.plan.passes.rewrites.push_filters import push_filters
from strom_sqla.plan.passes.rewrites.share_aggregates import share_aggregates
from strom_sqla.plan.passes.rewrites.simplify import simplify
from strom_sqla.plan.passes.rewrites.tighten_outer_joins import tighten_outer_joins

Pass = Callable[[Node], Node]
InformedPass = Callable[[Node, Facts], Node]


def _uninformed(step: Pass) -> InformedPass:
    return lambda plan, _: step(plan)


REWRITES: tuple[Pass, ...] = (
    lower_group_values,
    inline_shared,
    lower_full_joins,
    lower_grouping_sets,
    lower_percentiles,
    lower_moments,
    simplify,
    join_subqueries,
    decorrelate,
    share_aggregates,
    inline_shared,
    simplify,
    tighten_outer_joins,
    push_filters,
    filter_shared,
    push_filters,
    simplify,
    drop_sorts,
    prune_columns,
)

OPTIMIZATIONS: tuple[InformedPass, ...] = (
    skip_deleted,
    check_float_sums,
    thin_ranked,
    drop_null_checks,
    relax_single_joins,
    *map(_uninformed, (simplify, prune_columns, inline_shared, tighten_outer_joins, push_filters)),
    aggregate_early,
    flip_left_joins,
    order_joins,
    drop_duplicate_matches,
    reduce_builds,
    drop_group_keys,
    order_conditions,
    *map(_uninformed, (prune_columns, renumbered)),
)


def rewrite(plan: Node) -> Node:
    """Leaves only nodes that the device runs, and scans of only the columns that are needed. May raise Declined."""
    for step in REWRITES:
        plan = step(plan)
    return plan


def optimize(plan: Node, facts: Facts) -> Node:
    """Fits a rewritten plan to the tables' statistics. The result holds only for those. May raise Declined."""
    for step in OPTIMIZATIONS:
        plan = step(plan, facts)
    return plan
