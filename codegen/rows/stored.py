"""Loads what a column stores for a row: an unsigned integer or a code, which may be bit-packed."""

from __future__ import annotations

from collections.abc import Callable

from strom_sqla.codegen.buffers import ColumnBuffer
from strom_sqla.codegen.emit.kernel import Kernel
from strom_sqla.codegen.emit.loops import TILE
from strom_sqla.plan.statistics import ColumnLayout, Part

UNSIGNED = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}
Parts = Callable[[Part], ColumnBuffer]


def load_stored(kernel: Kernel, layout: ColumnLayout, part: Parts, index: str) -> str:
    if (packing := layout.packing) is None:
        return kernel.load(part(Part.VALUES), UNSIGNED[layout.width], index)
    kernel.use("bit_packing")
    words, ctype = kernel.reads(part(Part.VALUES), "uint", "packed"), UNSIGNED[packing.base_width or 4]
    one, tile = f"packed_at({words}, {packing.bits}, {index})", f"packed_tile({words}, {packing.bits}, tile)"
    if packing.base_width:
        bases = kernel.reads(part(Part.BASES), ctype, "bases")
        one = f"({one} + {bases}[({index}) / {packing.frame_rows}])"
        tile = tile if ctype == "uint" else f"wide_tile({tile})"
        tile += f" + {bases}[tile / {packing.frame_rows // TILE}]"
    value = kernel.from_tile(ctype, tile) if kernel.loads_tiles(index, packing.bits / 8) else one
    return value if packing.step == 1 else f"{value} * ({UNSIGNED[max(layout.width, 4)]}){kernel.word(packing.step)}"
