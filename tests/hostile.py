"""Settings that push small data down the paths that otherwise only large or unlucky data takes."""

from importlib import import_module

from strom_sqla.backends.postgresql.load import loaders
from strom_sqla.codegen import tuning
from strom_sqla.device import DeviceChoice, open_device
from strom_sqla.execution import processors
from strom_sqla.store import arrays, deltas

HOSTILE = tuning.Tuning(
    least_capacity=1,
    most_initial_capacity=2,
    direct_addressing=False,
    hash_mask=0,
    probe_limit=2**30,
    rows_per_lookup_entry=0,
    rows_per_shared_entry=0,
    least_lookup_rows=0,
    least_sifted_rows=0,
    least_prefetched_slots=0,
    least_cut_rows=0,
    rows_per_sample=2,
    least_contended_rows=0,
    sorted_block=8,
    least_radix_rows=64,
)


def apply(patch):
    """Puts all of them in force, until the MonkeyPatch is undone."""
    patch.setattr(tuning, "CURRENT", HOSTILE)
    patch.setattr(arrays, "CHUNK_ROWS", 97)
    patch.setattr(loaders, "PIECE_PAGES", 3)
    patch.setattr(deltas, "LEAST_ROWS", 0)
    thin_all_rankings(patch)
    flip_all_left_joins(patch)


def thin_all_rankings(patch):
    for name in "LEAST_ROWS", "LEAST_SHRINKING":
        patch.setattr(import_module("strom_sqla.plan.passes.optimizations.thin_ranked"), name, 0)


def flip_all_left_joins(patch):
    patch.setattr(import_module("strom_sqla.plan.passes.optimizations.flip_left_joins"), "LEAST_RIGHT_ROWS", 0)


def in_pieces(patch, room):
    """Cuts every plan into stages as if the device had only so many bytes."""
    patch.setattr(processors, "WHOLE_ROOM", 0)
    patch.setattr(processors, "STAGE_ROOM", room / open_device(DeviceChoice()).memory.limit)


def on_cluster(patch, address):
    """Sends every engine to the cluster, which shares out even tiny tables and repartitions even small joins."""
    patch.setenv("STROM_CLUSTER", address)
    patch.setattr("strom_sqla.cluster.columns.LEAST_SHARED_ROWS", 4)
    patch.setattr("strom_sqla.cluster.plans.MOST_BROADCAST_BYTES", 1000)
