"""One generated kernel: its arguments, its functions, and the loop of the GPU or the CPU schedule around its body."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from strom_sqla.codegen.buffers import BufferName, Builtin, Capacity, Count, Size, WorkBuffer
from strom_sqla.codegen.emit.builder import ProgramBuilder, largest
from strom_sqla.codegen.emit.code import Code
from strom_sqla.codegen.emit.loops import QUEUE, TILE, Loop
from strom_sqla.codegen.faults import Fault
from strom_sqla.codegen.forms import Form, Value
from strom_sqla.codegen.program import Resuming, Word

ROW = "row"  # the position in the pipeline's source
_SECTOR_BYTES = 32  # the least that a GPU reads from memory
_ARGUMENT_WORDS = 128  # that every device lets a kernel take
_CPU_SPARE_BYTES = 4096
_RESERVED_LOCAL_BYTES = 1024  # for tallies, and for the driver
_QUEUEING_LOCAL_BYTES = 16 * 1024
_UNROLLED_LINES = 120
_UNROLLED_ROWS = 2**23  # Below this, unrolling saves a run microseconds and costs its build tens of milliseconds.
_ELEMENT_BYTES = {"uchar": 1, "ushort": 2, "uint": 4, "ulong": 8, "float": 4, "double": 8}


class Progress(NamedTuple):
    """How far a work-item has come, as C expressions."""

    turn: str  # of the loop
    written: str  # output rows, since the start of that turn
    tallies: tuple[str, ...]  # as they were then


def _signature(function: str, arguments: Mapping[str, str]) -> str:
    declarations = (_declaration(ctype, name) for name, ctype in arguments.items())
    return function + "(" + f",\n{' ' * len(function)} ".join(declarations) + ")"


def _declaration(ctype: str, name: str) -> str:
    return f"{ctype}{'' if ctype.endswith('*') else ' '}{name}"


class Kernel:
    """Code goes to `code`, which starts as the body of the loop over rows. There, `continue` drops the current row.

    Device functions see the read-only buffers, the parameter words and the hoisted values as members of `in`.
    """

    def __init__(
        self, program: ProgramBuilder, size: Size = 0, count: Count | None = None, tiled: bool = False
    ) -> None:
        self.program = program
        self.size = size
        self.survival = 1.0  # the estimated share of the source's rows that reach the code being written
        self.libraries = {"pipeline": None}
        self.functions = Code()
        self.setup = Code()  # once for each work-item, before the loop
        self._loop = Loop(program.on_gpu)
        self.code = self._loop.body
        self.after_loop = Code()  # once for each work-item that reaches the loop's end
        self.finish = Code()  # once for each work-item, even one that was stopped
        self.after_barrier = Code()  # once the whole work-group has finished
        self.fills: list[Capacity] = []
        self._count = count
        self._tiled = tiled and program.on_gpu
        self._numbers: dict[str, int] = {}
        self._buffers: dict[BufferName, str] = {}
        self._arguments: dict[str, str] = {}  # types by name
        self._locals: dict[str, tuple[str, int]] = {}  # types and lengths by name
        self._words: list[Word] = []
        self._members = Code()
        self._inputs = Code()
        self._tallies: list[tuple[str, str]] = []
        self._open_loops = 0
        self._resume_points: str | None = None
        self._allocates = False

    def name(self, stem: str) -> str:
        self._numbers[stem] = self._numbers.get(stem, 0) + 1
        return f"{stem}_{self._numbers[stem]}"

    def let(self, ctype: str, code: str, stem: str = "v") -> str:
        self.code.add(f"const {ctype} {(name := self.name(stem))} = {code};")
        return name

    def variable(self, ctype: str, code: str, stem: str = "v") -> str:
        self.code.add(f"{ctype} {(name := self.name(stem))} = {code};")
        return name

    def value(self, form: Form, code: str, null: str = "false") -> Value:
        return Value(form.or_null(null != "false"), self.let(form.ctype.value, code), null)

    def fail_if(self, condition: str, fault: Fault, unless: str = "false") -> None:
        guard = condition if unless == "false" else f"!{unless} && ({condition})"
        self.code.add(f"if ({guard}) {fault.statement}")

    def use(self, library: str) -> None:
        self.libraries[library] = None

    def use_scratch(self) -> None:
        self._allocates = True

    @contextmanager
    def writing(self, code: Code) -> Iterator[None]:
        outer, self.code = self.code, code
        yield
        self.code = outer

    @contextmanager
    def skipping(self) -> Iterator[str]:
        """Writes what comes before each turn of a sieve, and gives the turn's first row. `continue` skips the turn."""
        with self.writing(self._loop.turn_start):
            yield self._loop.first_sifted_row

    @contextmanager
    def sifting(self) -> Iterator[None]:
        """Writes the sieve, which comes before any of the body. The rows that pass it are too few to load by tiles."""
        self._loop.sieve = Code()
        with self.writing(self._loop.sieve):
            yield
        self._tiled = False
        self._loop.has_queue = self.program.on_gpu and self.free_local_bytes >= _QUEUEING_LOCAL_BYTES

    def open_loop(self, header: str) -> None:
        """Opens a loop that lasts to the end of the body."""
        self.code.add(f"{header} {{")
        self._open_loops += 1

    def member(self, ctype: str, name: str) -> str:
        self._members.add(f"{_declaration(ctype, name)};")
        return f"in->{name}"

    def once(self, name: str, ctype: str, code: Callable[[], str]) -> str:
        """A member of `in` that is computed before the loop, the first time that it is asked for."""
        if name not in self._numbers:
            self._numbers[name] = 1
            self.setup.add(f"{self.member(ctype, name)} = {code()};")
        return f"in->{name}"

    def reads(self, buffer: BufferName, ctype: str, stem: str) -> str:
        if buffer is Builtin.PARAMETERS:
            return f"((global const {ctype} *)in->parameters)"
        if buffer is Builtin.SCRATCH:
            self.use_scratch()
            return "cx->scratch"
        if buffer not in self._buffers:
            name = self.name(stem)
            self._arguments[name] = f"global const {ctype} *restrict"
            self._buffers[buffer] = self.member(f"global const {ctype} *", name)
            self._inputs.add(f"in->{name} = {name};")
        return self._buffers[buffer]

    def writes(self, buffer: BufferName, ctype: str, stem: str) -> str:
        if buffer not in self._buffers:
            self._buffers[buffer] = self.name(stem)
            self._arguments[self._buffers[buffer]] = f"global {ctype} *"
        return self._buffers[buffer]

    def local_array(self, ctype: str, name: str, length: int, zeroed: bool = False) -> None:
        self._locals[name] = ctype, length
        if zeroed:
            self.setup.add(f"{self.each_in_group('i', length)} {name}[i] = 0;")

    @property
    def free_local_bytes(self) -> int:
        used = sum(_ELEMENT_BYTES[ctype] * length for ctype, length in self._all_locals.values())
        return self.program.target.local_memory - _RESERVED_LOCAL_BYTES - used

    @property
    def _all_locals(self) -> dict[str, tuple[str, int]]:
        return self._locals | QUEUE if self._loop.has_queue else self._locals

    def each_in_group(self, index: str, count: int) -> str:
        """The head of a loop whose turns the work-group shares out."""
        if self.program.on_gpu:
            return f"FOR_EACH_IN_GROUP({index}, {count})"
        return f"for (uint {index} = 0; {index} < {count}; {index}++)"

    def word(self, word: Word) -> str:
        """A long that the host supplies. Each integer gets its own word, so the source doesn't depend on them."""
        if not isinstance(word, int) and word in self._words:
            return f"in->word_{self._words.index(word)}"
        index = len(self._words)
        self._words.append(word)
        return self.member("long", f"word_{index}")

    def counter(self, counter: int) -> str:
        return f"status[{self.word(counter)}]"

    def count(self, count: Count) -> str:
        if count.counter is None:
            return self.word(count.limit)
        return f"clamp((long){self.counter(count.counter)} - {self.word(count.skip)}, 0L, {self.word(count.most)})"

    def room_for_text(self, heap: BufferName, capacity: Capacity, stem: str) -> str:
        """The members of a `kern_context` that allocates there."""
        room = f"{self.writes(heap, 'uchar', stem)}, {self.word(capacity)}, &{self.counter(capacity.counter)}"
        return f"{room}, {0 if self.program.on_gpu else _CPU_SPARE_BYTES}"

    def load(self, buffer: BufferName, ctype: str, index: str) -> str:
        """An element of a column."""
        pointer = self.reads(buffer, ctype, "column")
        if self.loads_tiles(index, _ELEMENT_BYTES[ctype]):
            return self.from_tile(ctype, f"((global const {ctype}{TILE} *){pointer})[tile]")
        return f"{pointer}[{index}]"

    def loads_tiles(self, index: str, element_bytes: float) -> bool:
        """A column that most sectors are read for anyway is loaded a tile at a time."""
        return self._tiled and index == ROW and self.survival * _SECTOR_BYTES >= element_bytes

    def from_tile(self, ctype: str, vector: str) -> str:
        """The current row's element of a vector, which is computed once for each `tile`."""
        return self._loop.tile_loads.setdefault(vector, (ctype, self.name("tile")))[1] + ".x"

    def reads_text_at(self, index: str) -> None:
        """Neighbouring work-items should read neighbouring texts, so their rows are not taken in tiles."""
        if index == ROW and not self._loop.tile_loads:
            self._tiled = False

    def tally(self, counter: int) -> str:
        """A private count that is added to a status word at the end."""
        self._tallies.append((name := self.name("tally"), self.counter(counter)))
        return name

    def stop_for_room(self) -> None:
        self.code.add("kern_full(status, block);", "goto done;")

    def stop_point(self) -> None:
        """Ends the work-item if the host has asked for that. For each turn of a loop that may take without end."""
        if "turns" not in self._numbers:
            self._numbers["turns"], self.program.may_explode = 1, True
            self.setup.add("uint turns = 0;")
        self.code.add("if (kern_stopped(status, &turns)) goto done;")

    def suspend_point(self) -> Progress:
        """Comes before each output row, and skips those that an earlier launch has written."""
        self._loop.has_queue = False
        self._resume_points = self.writes(WorkBuffer(self.program.most_work_items, 8), "uint2", "resume_points")
        self.code.add("emitted++;", "if (resume.y) { resume.y--; continue; }")
        return Progress(self._loop.turn, "emitted - 1", tuple(f"{name}_before" for name, _ in self._tallies))

    def suspend(self, at: Progress) -> None:
        """Stops this work-item, so that the next launch goes on from there."""
        self.code.add(f"stopped = (uint2)({at.turn}, {at.written});")
        self.code.add(*(f"{name} = {value};" for (name, _), value in zip(self._tallies, at.tallies, strict=True)))
        self.stop_for_room()

    def launch(self) -> None:
        source = self._source()
        self.program.launch(
            source,
            tuple(self.libraries),
            tuple(self._buffers),
            self._words,
            self.size,
            tile=self._loop.tile,
            fills=self.fills,
            passed_words=self._passed_words,
        )

    @property
    def _passed_words(self) -> int:
        room = _ARGUMENT_WORDS - 3 - len(self._arguments)
        return max(min(len(self._words), room, self.program.tuning.most_passed_words), 0) * self.program.on_gpu

    def _source(self) -> str:
        rows = self.word(self.size) if self._count is None else self.count(self._count)
        scratch = "0, 0, 0"
        if self._allocates:
            scratch = self.room_for_text(Builtin.SCRATCH, self.program.scratch_capacity, "scratch")
        loop, ending = self._write_loop(), self._ending()

        source = Code()
        source.add("typedef struct {", "global const long *parameters;", self._members, "} kern_inputs;", "")
        source.add(self.functions)
        if passed := self._passed_words:
            source.add(f"typedef struct {{ uint block; long words[{passed}]; }} kern_given;", "")
        given = {"given": "const kern_given"} if passed else {"block": "uint"}
        arguments = {"parameters": "global const long *restrict", **given, "status": "volatile global ulong *"}
        with self._entry(source, arguments | self._arguments):
            source.add("kern_inputs inputs, *const in = &inputs;")
            source.add(
                *["const uint block = given.block;"] * bool(passed), "in->parameters = parameters;", self._inputs
            )
            for index in range(len(self._words)):
                word = f"given.words[{index}]" if index < passed else f"parameters[block + {index}]"
                source.add(f"in->word_{index} = {word};")
            source.add(f"kern_context context = {{0, false, {scratch}}}, *const cx = &context;")
            source.add(f"const uint rows = kern_halted(status, block) ? 0 : {rows};")
            source.add(*(f"uint {name} = 0;" for name, _ in self._tallies), self.setup)
            if self._shares_memory:
                source.add("barrier(CLK_LOCAL_MEM_FENCE);")
            source.add("", loop, "", ending)
        return source.render()

    @contextmanager
    def _entry(self, source: Code, arguments: Mapping[str, str]) -> Iterator[None]:
        """PoCL compiles three copies of a kernel, and of each function that asks which work-item it is.

        So on a CPU the kernel only calls a function that is told. Local arrays reach it by volatile pointers: if the
        optimizer could name them in that function, PoCL would let all work-groups share them.
        """
        if self.program.on_gpu:
            with source.block(_signature("kernel void run", arguments)):
                source.add(*(f"local {ctype} {name}[{n}];" for name, (ctype, n) in self._all_locals.items()))
                yield
            return
        given = {**arguments, **{name: f"local {ctype} *restrict" for name, (ctype, _) in self._locals.items()}}
        with source.block(
            _signature("static __attribute__((noinline)) void work", {**given, "item": "ulong", "items": "ulong"})
        ):
            yield
        source.add("")
        with source.block(_signature("kernel void run", arguments)):
            for name, (ctype, length) in self._locals.items():
                source.add(f"local {ctype} own_{name}[{length}];", f"local {ctype} *volatile {name} = own_{name};")
            source.add(f"work({', '.join(given)}, get_global_id(0), get_global_size(0));")

    @property
    def _shares_memory(self) -> bool:
        return self.program.on_gpu and bool(self._locals)

    def _write_loop(self) -> Code:
        code, loop = Code(), self._loop
        first = loop.first_turn
        if self._resume_points is not None:
            saved = f"{self._resume_points}[{loop.item}]"
            code.add(f"uint2 resume = {self.word(Resuming.FLAG)} ? {saved} : (uint2)((uint)({first}), 0U);")
            code.add("uint2 stopped = (uint2)(UINT_MAX, 0U);")
            self.finish.add(f"{saved} = stopped;")
            loop.turn_start.add("uint emitted = 0;", *(f"const uint {n}_before = {n};" for n, _ in self._tallies))
            first = "resume.x"
        loop.body.add(*"}" * self._open_loops)
        unrolled = (loop.body, self.functions) if loop.sieve is None else (loop.sieve,)
        small = sum(1 for part in unrolled for _ in part.lines()) <= _UNROLLED_LINES
        code.add(loop.write(first, unroll=small and largest(self.size) >= _UNROLLED_ROWS), self.after_loop)
        return code

    def _ending(self) -> Code:
        code = Code()
        code.add(*["done:;"] * (not self._loop.has_queue), self.finish)
        if self.program.on_gpu and self._tallies:
            # Summed in the work-group first: a global atomic from each work-item would cost more than a short query.
            self.local_array("uint", "tallies", len(self._tallies), zeroed=True)
            for index, (name, counter) in enumerate(self._tallies):
                code.add(f"if ({name}) atomic_add(&tallies[{index}], {name});")
                self.after_barrier.add(f"if (get_local_id(0) == 0) global_add(&{counter}, tallies[{index}]);")
        else:
            code.add(*(f"global_add(&{counter}, {name});" for name, counter in self._tallies))
        if self._shares_memory:
            code.add("barrier(CLK_LOCAL_MEM_FENCE);")
        code.add(self.after_barrier, "kern_report(cx, status, block);")
        return code
