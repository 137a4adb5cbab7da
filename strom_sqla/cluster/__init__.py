"""Keeps columns and runs plans on the workers of a Dask cluster. Importing this package imports `distributed`."""

from strom_sqla.cluster.connections import open_cluster

__all__ = ["open_cluster"]
