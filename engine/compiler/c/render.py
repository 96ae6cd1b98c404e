"""Writing stages as a C function."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from kprof.engine.compiler.c import expressions
from kprof.engine.compiler.c.elements import Elements
from kprof.engine.compiler.c.expressions import c_type, held
from kprof.engine.compiler.c.nests import Node, Repeat, Shared, Temporary
from kprof.engine.compiler.c.stages import Stage, Stages
from kprof.engine.core.dtypes import accumulator
from kprof.engine.ir.program import Op

#: Its words: an address and a number for each parameter, then the address of each temporary. 1 is a failed check.
FUNCTION_TYPE = "int(*)(const uint64_t*)"

_ANY_ORDER = "#pragma omp simd reduction(+ : total)"
#: GCC flattens a short loop and vectorises the one around it, and version 12 then mixes up the masks of guarded loads.
_NOT_FLATTENED = "#pragma GCC unroll 1"
_SHORT = 16


def function(symbol: str, stages: Stages, nodes: Sequence[Node], temporaries: Mapping[int, Temporary]) -> str:
    """The C for nodes that need no BLAS."""
    program, homes = stages.program, stages.accesses.homes
    passed = {}
    for at, param in enumerate(program.params):
        if param.kind == "buffer":
            passed[f"{c_type(param.dtype)} *{'restrict ' * (homes.count(homes[at]) == 1)}p{at}"] = 2 * at
        passed[f"int64_t n{at}"] = 2 * at + 1
    for word, (at, temporary) in enumerate(temporaries.items(), 2 * len(program.params)):
        passed[f"{c_type(temporary.dtype)} *restrict t{at}"] = word
    writer = _Writer(stages, Elements(stages, temporaries))
    # Compilers trust `restrict` most on the parameters of a function that stays a function.
    with writer.block(f"static __attribute__((noinline)) int {symbol}_body({', '.join(passed) or 'void'})"):
        writer.nodes(nodes, ())
        writer.line("return 0;")
    words = ", ".join(f"{'(void *)' * ('*' in name)}w[{word}]" for name, word in passed.items())
    writer.line(f"int {symbol}(const uint64_t *w) {{ return {symbol}_body({words}); }}")
    return "\n".join(writer.lines) + "\n"


class _Writer:
    def __init__(self, stages: Stages, elements: Elements) -> None:
        self._program, self._accesses, self._elements = stages.program, stages.accesses, elements
        self._pending: dict[int, set[int]] = {}  # the stage's values still to be written, and the loops that they await
        self._depth = 0
        self.lines: list[str] = []

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextlib.contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def nodes(self, nodes: Sequence[Node], fixed: tuple[int, ...]) -> None:
        """`fixed` are the axes whose loops are open already."""
        for node in nodes:
            if isinstance(node, Shared):
                with self._for(node.axis):
                    self.nodes(node.body, (*fixed, node.axis))
            elif isinstance(node, Repeat):
                counter, trips = self._program.ops[node.trips.at].counter, f"trips{node.trips.at}"
                self.line(f"int64_t {trips} = 0;")
                self._stage(node.trips, fixed)
                self.line(_NOT_FLATTENED)
                with self.block(f"for (int64_t a{counter} = 0; a{counter} < {trips}; a{counter}++)"):
                    self.nodes(node.body, (*fixed, counter))
            else:
                self._stage(node, fixed)

    def _stage(self, stage: Stage, fixed: tuple[int, ...]) -> None:
        program, op = self._program, self._program.ops[stage.at]
        axes = [axis for axis in stage.axes if axis not in fixed]
        for at in sorted(stage.inline | stage.reads):
            each, needs = program.ops[at], set(program.spans[at])
            if at in stage.inline:  # a check on entry runs over counters too, which are in no span
                needs.update(dict(each.index.terms), *(self._pending.get(operand, ()) for operand in each.operands))
            if each.kind != "variable":
                self._pending[at] = needs.intersection(axes)
        with self.block():
            if stage.kind == "check":
                self._check(stage, op, axes)
            elif stage.kind == "reduce":
                self._reduce(stage, op, axes)
            elif stage.kind == "across":
                self._across(stage, op, axes[:-1])
            else:
                with self._nest(stage, axes):
                    self.line(self._effect(stage, op))

    def _effect(self, stage: Stage, op: Op) -> str:
        at, elements = stage.at, self._elements
        if stage.kind == "trips":
            return f"trips{at} = v{op.args[0]} > trips{at} ? v{op.args[0]} : trips{at};"
        if stage.kind == "store":
            place, new = elements.accessed(op), f"v{op.args[0]}"
            if op.name:
                new = expressions.combined(op.name, f"({expressions.loaded(place, op.dtype)})", new, op.dtype)
            store = f"{place} = {expressions.stored(new, op.dtype)};"
            return store if op.guard is None else f"if (v{op.guard}) {store}"
        if op.kind == "assign":
            place, new = elements.temporary(op.args[0]), f"v{op.args[1]}"
            return f"{place} = {new};" if op.guard is None else f"{place} = v{op.guard} ? {new} : {place};"
        return f"{elements.temporary(at)} = v{op.args[0] if op.kind == 'variable' else at};"

    def _reduce(self, stage: Stage, op: Op, axes: list[int]) -> None:
        """The innermost reduced axes are gathered in a register, and any others in the temporary."""
        how, place = expressions.reduction(op), self._elements.temporary(stage.at)
        split = max((nth + 1 for nth, axis in enumerate(axes) if axis not in op.axes), default=0)
        outer, inner = axes[:split], axes[split:]
        revisits = any(axis in op.axes for axis in outer)
        if revisits:
            with contextlib.ExitStack() as loops:
                for axis in (axis for axis in outer if axis not in op.axes):
                    loops.enter_context(self._for(axis))
                self.line(f"{place} = {how.start};")
        term = " * ".join(f"v{arg}" for arg in op.args)
        with self._nest(stage, outer):
            self.line(f"{c_type(how.dtype)} total = {place if revisits else how.start};")
            with self._nest(stage, inner, float_sum=how.dtype.kind == "f" and op.name != "prod"):
                self.line(f"{c_type(how.dtype)} term = {how.enter.format(term)};")
                self.line(f"total = {how.combine.format('total', 'term')};")
            self.line(f"{place} = total;")

    def _across(self, stage: Stage, op: Op, outer: list[int]) -> None:
        lane, place, value = f"a{op.counter}", self._elements.temporary(stage.at), f"v{op.args[0]}"
        if op.kind == "scan":
            total = expressions.combined(op.name, f"(&{place})[-1]", value, accumulator(op.dtype))
            value = f"{lane} == 0 ? {value} : ({total})"
        with self._nest(stage, outer):
            with self._nest(stage, [op.counter]):
                self.line(f"{place} = {value};")
            if op.kind == "sort":
                self.line(f"int64_t {lane} = 0;")
                self.line(f"heap_sort(&{place}, {self._elements.extent(op.counter)});")

    def _check(self, stage: Stage, op: Op, axes: list[int]) -> None:
        """Of an axis that only the index runs over, the two ends are enough."""
        walked = [axis for axis in axes if any(axis in needs for needs in self._pending.values())]
        ranged = set(axes)
        self.line("int bad = 0;")
        self._values(stage, None)
        with contextlib.ExitStack() as blocks:
            for axis in walked:
                if op.kind in ("load", "store") and op.shift is None:  # where no lane is outside, the guard is moot
                    blocks.enter_context(self.block(f"if ({self._elements.fails(op, ranged)})"))
                blocks.enter_context(self._nest(stage, [axis]))
                ranged.remove(axis)
            fails = self._elements.fails(op, ranged)
            self.line(f"bad |= {fails};" if op.guard is None else f"bad |= v{op.guard} & ({fails});")
        self.line("if (bad) return 1;")

    @contextlib.contextmanager
    def _nest(self, stage: Stage, axes: Sequence[int], float_sum: bool = False) -> Iterator[None]:
        """Loops over `axes`, with each value written in the outermost one where it can be."""
        self._values(stage, None)
        with contextlib.ExitStack() as loops:
            for axis in axes:
                loops.enter_context(self._for(axis, float_sum and axis == axes[-1]))
                self._values(stage, axis)
            yield

    def _values(self, stage: Stage, opened: int | None) -> None:
        for at, needs in list(self._pending.items()):
            needs.difference_update([opened])
            if not needs:
                del self._pending[at]
                op = self._program.ops[at]
                value = self._elements.computed(op) if at in stage.inline else self._elements.kept(at)
                self.line(f"{c_type(held(op.dtype))} v{at} = {value};")

    def _for(self, axis: int, float_sum: bool = False) -> contextlib.AbstractContextManager[None]:
        if isinstance(steps := self._accesses.steps(axis), int) and steps <= _SHORT:
            self.line(_NOT_FLATTENED)
        elif float_sum:
            self.line(_ANY_ORDER)
        return self.block(f"for (int64_t a{axis} = 0; a{axis} < {self._elements.extent(axis)}; a{axis}++)")
