"""Keeps the least and greatest value of each zone of a column's rows, so that scans can skip zones.

The bounds are made on the device from the column's own buffer, and last as long as that does. So nothing that loads,
changes, cuts or moves a column has to know of them.
"""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np

from strom_sqla.device import Buffer, Device, Kernel, Queue
from strom_sqla.plan.catalog import ColumnKey
from strom_sqla.plan.statistics import ZONE_ROWS, Part
from strom_sqla.store.version import TableVersion

_SCANS_BEFORE_BOUNDING = 3  # of a table that has changed, and may again before the bounds are repaid

_known: WeakKeyDictionary[Buffer, Buffer | int] = WeakKeyDictionary()  # by VALUES: the bounds, or the scans without


def bounds(
    device: Device, queue: Queue, kernel: Kernel, version: TableVersion, key: ColumnKey, parts: Mapping[Part, Buffer]
) -> Buffer | None:
    """`Part.ZONE_MAP` of the column whose buffers these are. `kernel` is that of kernels/zone_maps.cl."""
    values, rows = parts[Part.VALUES], version.profile.rows
    if isinstance(known := _known.get(values, 0), Buffer):
        return known
    if version.is_spliced and known < _SCANS_BEFORE_BOUNDING:
        _known[values] = known + 1
        return None
    layout, zones = version.profile.columns[key].layout, -(-rows // ZONE_ROWS)
    made, parameters = device.memory.allocate_exact(16 * zones + 16), device.allocate(40)
    try:
        queue.write(parameters, np.array([rows, layout.width, *(layout.packing or (0, 0, 0))], np.uint64))
        queue.zero((made, made.size))
        queue.launch(
            kernel, zones, ZONE_ROWS, [parameters, values, parts.get(Part.BASES), parts.get(Part.VALIDITY), made]
        )
        queue.seconds()  # waits, and keeps these commands out of a profile
    except BaseException:
        queue.abandon()
        raise
    _known[values] = made
    return made
