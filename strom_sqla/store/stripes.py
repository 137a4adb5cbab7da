"""Keeps the least and greatest value of each stripe of a column's rows, so that scans can skip stripes.

The bounds are made on the device from the column's own buffer, and last as long as that does. So nothing that loads,
changes, cuts or moves a column has to know of them.
"""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np

from strom_sqla.device import Buffer, Device, Kernel, Queue
from strom_sqla.plan.statistics import STRIPE_ROWS, Part
from strom_sqla.store.chunks import Array
from strom_sqla.store.version import TableVersion

_SAMPLED_STRIPES = 16
_SCANS_BEFORE_BOUNDING = 3  # of a table that has changed, and may again before the bounds are repaid

_known: WeakKeyDictionary[Buffer, Buffer | int] = WeakKeyDictionary()  # by VALUES: the bounds, or the scans without


def estimate_spread(values: Array, greatest: int, has_nulls: bool) -> float:
    """Of stored values, in which a NULL is 0."""
    if len(values) < 2 * STRIPE_ROWS:
        return 1.0
    starts = np.linspace(0, len(values) - STRIPE_ROWS, _SAMPLED_STRIPES, dtype=np.int64)
    stripes = [values[start : start + STRIPE_ROWS] for start in starts]
    spans = [int(np.ptp(each)) for each in (s[s > 0] if has_nulls else s for s in stripes) if len(each)]
    return (sum(spans) / _SAMPLED_STRIPES + 1) / (greatest + 1)


def bounds(
    device: Device, queue: Queue, kernel: Kernel, version: TableVersion, position: int, parts: Mapping[Part, Buffer]
) -> Buffer | None:
    """`Part.STRIPES` of the column whose buffers these are. `kernel` is that of kernels/stripes.cl."""
    values, rows = parts[Part.VALUES], version.profile.rows
    if isinstance(known := _known.get(values, 0), Buffer):
        return known
    if version.is_spliced and known < _SCANS_BEFORE_BOUNDING:
        _known[values] = known + 1
        return None
    stripes = -(-rows // STRIPE_ROWS)
    made, parameters = device.memory.allocate_exact(16 * stripes + 16), device.allocate(16)
    try:
        queue.write(parameters, np.array([rows, version.profile.columns[position].width], np.int64))
        queue.zero((made, made.size))
        queue.launch(kernel, stripes, STRIPE_ROWS, [parameters, values, parts.get(Part.VALIDITY), made])
        queue.seconds()  # waits, and keeps these commands out of a profile
    except BaseException:
        queue.abandon()
        raise
    _known[values] = made
    return made
