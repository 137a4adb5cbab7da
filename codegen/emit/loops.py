"""The loop over a source's rows, in the GPU's and the CPU's schedule. It gives the body a `row`.

A *sieve* is a first pass that tests many rows without a branch, and leaves the body only those that pass. A CPU can
vectorize it. On a GPU it keeps the work-items of a warp from idling while one of them follows a row through its joins.
Since some work-items have many more survivors than others, a work-group may share them out through a queue.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from strom_sqla.codegen.emit.code import Code

TILE = 4  # neighbouring rows that a GPU work-item loads at once
_SIEVE_TILES = 8  # whose rows fill the 32 bits of a mask. With the work-group's size, at most a zone's.
_SIEVE_ROWS = 1024  # on a CPU
_QUEUE_ROWS = 2048  # Any further survivors of a turn stay with their work-items.
# Its local arrays, with their types and lengths. Turns alternate between two sides, and so need only one barrier.
QUEUE = {"queue": ("ushort", 2 * _QUEUE_ROWS), "queued": ("uint", 3)}
_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"
_TILES = f"(rows + {TILE - 1}) / {TILE}"
_DEPTH = f"clamp({_TILES} / (uint)get_global_size(0), 1U, {_SIEVE_TILES}U)"


@dataclass(slots=True)
class Loop:
    on_gpu: bool
    body: Code = field(default_factory=Code)
    sieve: Code | None = None  # clears `passing` for a row to drop
    has_queue: bool = False  # Then the loop cannot be resumed, and the label `done` is its own.
    turn_start: Code = field(default_factory=Code)
    tile_loads: dict[str, tuple[str, str]] = field(default_factory=dict)  # element type and variable, by its code

    @property
    def tile(self) -> int:
        return TILE if self.tile_loads else 1

    @property
    def item(self) -> str:
        """The work-item's number."""
        return "get_global_id(0)" if self.on_gpu else "item"

    @property
    def turn(self) -> str:
        """Names the place at which a suspended loop can start again: a row, or all that one pass of the sieve tests."""
        return "row" if self.sieve is None else "base"

    @property
    def first_sifted_row(self) -> str:
        """In a turn, whose other rows lie within a zone's length of it."""
        return f"base * {TILE}" if self.on_gpu else "base"

    @property
    def first_turn(self) -> str:
        if not self.on_gpu:
            return "kern_range_start(rows, item, items)"
        if self.sieve is None:
            return f"get_global_id(0) * {self.tile}"
        return f"get_group_id(0) * get_local_size(0) * {_DEPTH} + get_local_id(0)"

    def write(self, first: str, unroll: bool) -> Code:
        """Runs from the turn `first` on."""
        code = Code()
        if not self.on_gpu:
            code.add("const uint end = kern_range_start(rows, item + 1, items);")
            if self.sieve is not None:
                self._sifted_range(code, self.sieve, first)
            else:
                code.add(f"for (uint row = {first}; row < end; row++) {{", self.turn_start, self.body, "}")
        elif self.sieve is not None and self.has_queue:
            self._queued_tiles(code, self.sieve, unroll)
        elif self.sieve is not None:
            self._sifted_tiles(code, self.sieve, first, unroll)
        elif self.tile_loads:
            with code.block(f"for (uint tile = {first} / {TILE}; tile < {_TILES}; tile += get_global_size(0))"):
                skips = "row >= rows" if first == self.first_turn else f"row >= rows || row < {first}"
                self._lanes(code, unroll, f"if ({skips}) continue;", self.turn_start, self.body)
        else:
            code.add(
                f"for (uint row = {first}; row < rows; row += get_global_size(0)) {{", self.turn_start, self.body, "}"
            )
        return code

    def _lanes(self, code: Code, unroll: bool, *body: str | Code) -> None:
        for vector, (ctype, name) in self.tile_loads.items():
            code.add(f"{ctype}{TILE} {name} = {vector};")
        shifts = "".join(f", {name} = {name}.yzwx" for _, name in self.tile_loads.values())
        code.add("#pragma unroll" if unroll else "#pragma unroll 1")
        with code.block(f"for (uint lane = 0; lane < {TILE}; lane++{shifts})"):
            code.add(f"const uint row = tile * {TILE} + lane;", *body)

    def _sifted_tiles(self, code: Code, sieve: Code, first: str, unroll: bool) -> None:
        code.add(f"const uint tiles = {_TILES}, width = get_local_size(0), items = get_global_size(0);")
        code.add(f"const uint depth = {_DEPTH};")
        with code.block(f"for (uint base = {first}; base < tiles; base += items * depth)"):
            code.add("uint survivors = 0;")
            self._sift_turn(code, sieve, "base", unroll)
            with code.block("for (; survivors; survivors &= survivors - 1)"):
                code.add("const uint row = first_survivor(survivors, base, width);", self.body)

    def _queued_tiles(self, code: Code, sieve: Code, unroll: bool) -> None:
        """All work-items reach each barrier, even those that have stopped, or that alone saw the run halted."""
        code.add("const uint me = get_local_id(0), width = get_local_size(0), items = get_global_size(0);")
        code.add("if (me == 0) { queued[0] = queued[1] = 0; queued[2] = rows; }", _BARRIER)
        code.add(f"const uint tiles = (queued[2] + {TILE - 1}) / {TILE};")
        code.add(f"const uint depth = clamp(tiles / items, 1U, {_SIEVE_TILES}U);")
        code.add("uint side = 0, taken = 0, taken_from_other = 0;", "bool has_stopped = false;")
        with code.block("for (uint base = get_group_id(0) * width * depth; base < tiles; base += items * depth)"):
            code.add("uint survivors = 0;", "do {")
            self._sift_turn(code, sieve, "base + me", unroll)
            code.add("} while (false);", f"local ushort *const waiting = queue + side * {_QUEUE_ROWS};")
            code.add("uint place = survivors ? atomic_add(queued + side, popcount(survivors)) - taken : 0;")
            with code.block(f"for (; survivors && place < {_QUEUE_ROWS}; survivors &= survivors - 1)"):
                code.add("waiting[place++] = first_survivor(survivors, me, width);")
            code.add(_BARRIER, f"const uint end = queued[side], length = min(end - taken, {_QUEUE_ROWS}U);")
            code.add("taken = taken_from_other, taken_from_other = end, side ^= 1;")
            with code.block("if (!has_stopped)"):
                code.add("has_stopped = true;  // unless this block comes to its end")
                with code.block("for (uint next = me; next < length || survivors; next += width)"):
                    code.add(
                        "const uint within = next < length ? waiting[next] : first_survivor(survivors, me, width);"
                    )
                    code.add(f"const uint row = base * {TILE} + within;")
                    code.add("if (next >= length) survivors &= survivors - 1;", self.body)
                code.add("has_stopped = false;")
            code.add("done:;")

    def _sift_turn(self, code: Code, sieve: Code, first_tile: str, unroll: bool) -> None:
        code.add(self.turn_start, f"#pragma unroll {2 if unroll else 1}")
        with code.block("for (uint step = 0; step < depth; step++)"):
            code.add(f"const uint wanted = {first_tile} + step * width, tile = min(wanted, tiles - 1);")
            record = f"survivors |= (uint)passing << (step * {TILE} + lane);"
            self._lanes(code, unroll, "bool passing = wanted < tiles && row < rows;", sieve, record)

    def _sifted_range(self, code: Code, sieve: Code, first: str) -> None:
        with code.block(f"for (uint base = {first}; base < end; base += {_SIEVE_ROWS})"):
            code.add(self.turn_start, f"ulong verdicts[{_SIEVE_ROWS // 8}] = {{0}};  // a byte for each row")
            code.add(f"const ulong length = min(end - base, {_SIEVE_ROWS}U);")
            with code.block("for (ulong step = 0; step < length; step++)"):
                code.add("const ulong row = base + step;", "bool passing = true;", sieve)
                code.add("((uchar *)verdicts)[step] = passing;")
            with (
                code.block("for (uint start = 0; start < length; start += 64)"),
                code.block("for (ulong mask = mask_of_bytes(verdicts + start / 8); mask; mask &= mask - 1)"),
            ):
                code.add("const uint row = base + start + 63 - clz(mask & -mask);", self.body)
