"""Writing stages as C.

Every identifier is a letter and a position, so nothing that a user has named is in the text:

| `p` a buffer | `n` its length, a size or a scalar's bits | `t` a temporary | `a` an axis | `v` a value |
"""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence

from kprof.engine.compiler.c import expressions
from kprof.engine.compiler.c.expressions import c_type, held
from kprof.engine.compiler.c.nests import Node, Repeat, Shared, Temporary
from kprof.engine.compiler.c.stages import Stage, Stages
from kprof.engine.core.dtypes import I64
from kprof.engine.core.symbolic import Size
from kprof.engine.ir.program import Index, Op

#: Its words: an address and a number for each parameter, then the address of each temporary. 1 is a failed check.
FUNCTION_TYPE = "int(*)(const uint64_t*)"

_SHORT = 16  # a sum of fewer terms is not worth its vector of partial sums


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
    writer = _Writer(stages, temporaries)
    # Compilers trust `restrict` most on the parameters of a function that stays a function.
    with writer.block(f"static __attribute__((noinline)) int {symbol}_body({', '.join(passed) or 'void'})"):
        writer.nodes(nodes, ())
        writer.line("return 0;")
    words = ", ".join(f"{'(void *)' * ('*' in name)}w[{word}]" for name, word in passed.items())
    writer.line(f"int {symbol}(const uint64_t *w) {{ return {symbol}_body({words}); }}")
    return "\n".join(writer.lines) + "\n"


class _Writer:
    """`fixed` is always the axes whose loops are open already."""

    def __init__(self, stages: Stages, temporaries: Mapping[int, Temporary]) -> None:
        self._program, self._accesses, self._temporaries = stages.program, stages.accesses, temporaries
        self._sizes = {param.name: at for at, param in enumerate(self._program.params) if param.kind == "size"}
        self._reductions = {stage.at for stage in stages.body if stage.kind == "reduce"}
        self._pending: dict[int, set[int]] = {}  # the stage's values still to be written, and the axes that they need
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
        for node in nodes:
            if isinstance(node, Shared):
                with self._for(node.axis):
                    self.nodes(node.body, (*fixed, node.axis))
            elif isinstance(node, Repeat):
                counter = self._program.ops[node.trips.at].counter
                self.line(f"int64_t trips{node.trips.at} = 0;")
                self._stage(node.trips, fixed)
                with self._for(counter, f"trips{node.trips.at}"):
                    self.nodes(node.body, (*fixed, counter))
            else:
                self._stage(node, fixed)

    def _stage(self, stage: Stage, fixed: tuple[int, ...]) -> None:
        program, op = self._program, self._program.ops[stage.at]
        axes = [axis for axis in stage.axes if axis not in fixed]
        self._pending = {}
        for at in sorted(stage.inline | stage.reads):
            each = program.ops[at]
            needs = {*program.spans[at], *dict(each.index.terms)}  # a check on entry runs over counters too
            if each.kind != "variable":
                self._pending[at] = (
                    needs.union(*(self._pending.get(x, ()) for x in each.operands))
                    .difference(each.axes)
                    .intersection(axes)
                )
        with self.block():
            if stage.kind == "check":
                self._check(stage, op, axes)
            elif stage.kind == "reduce":
                self._reduce(stage, op, axes)
            else:
                with self._nest(stage, axes):
                    self.line(self._effect(stage, op))

    def _effect(self, stage: Stage, op: Op) -> str:
        at, guard = stage.at, "" if op.guard is None else f"if (v{op.guard}) "
        if stage.kind == "trips":
            return f"trips{at} = v{op.args[0]} > trips{at} ? v{op.args[0]} : trips{at};"
        if stage.kind == "store":
            return f"{guard}{self._element(op)} = {expressions.stored(f'v{op.args[0]}', op.dtype)};"
        if op.kind == "assign":
            place = self._temporary(op.args[0])
            return (
                f"{place} = v{op.args[1]};" if op.guard is None else f"{place} = v{op.guard} ? v{op.args[1]} : {place};"
            )
        return f"{self._temporary(at)} = v{op.args[0] if op.kind == 'variable' else at};"

    def _reduce(self, stage: Stage, op: Op, axes: list[int]) -> None:
        """The innermost reduced axes are summed in a register, and any others in the temporary."""
        how, place = expressions.reduction(op), self._temporary(stage.at)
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

    def _check(self, stage: Stage, op: Op, axes: list[int]) -> None:
        """Of an axis that only the index runs over, the two ends are enough."""
        walked = [axis for axis in axes if any(axis in needs for needs in self._pending.values())]
        self.line("int bad = 0;")
        with contextlib.ExitStack() as blocks:
            for nth, axis in enumerate(walked):
                if op.kind in ("load", "store") and op.shift is None:  # where no lane is outside, the guard is moot
                    blocks.enter_context(self.block(f"if ({self._outside(op, set(axes) - set(walked[:nth]))})"))
                blocks.enter_context(self._nest(stage, [axis]))
            self._values(stage, None)
            if op.kind == "wrap":
                given, length = f"v{op.args[0]}", self._size(op.index.offset)
                signed = self._program.ops[op.args[0]].dtype.kind == "i"
                self.line(f"bad |= ({given} >= {length}){f' | ({given} < -{length})' * signed};")
            elif op.kind == "map":
                self.line(f"bad |= v{op.args[1]} < 0;")
            else:
                guard = "" if op.guard is None else f"v{op.guard} & "
                self.line(f"bad |= {guard}({self._outside(op, set(axes) - set(walked))});")
        self.line("if (bad) return 1;")

    def _outside(self, op: Op, ranged: Collection[int]) -> str:
        """Whether an access leaves its buffer anywhere along `ranged`."""
        start = self._position(
            op._replace(index=Index(op.index.offset, tuple(t for t in op.index.terms if t[0] not in ranged)))
        )
        reaches = [
            f"({self._extent(axis)} - 1) * {self._size(stride)}" for axis, stride in op.index.terms if axis in ranged
        ]
        ends = (" + ".join([start, *(f"{side}({reach})" for reach in reaches)]) for side in ("below", "above"))
        return " | ".join(f"((uint64_t)({end}) >= (uint64_t)n{op.param})" for end in dict.fromkeys(ends))

    @contextlib.contextmanager
    def _nest(self, stage: Stage, axes: Sequence[int], float_sum: bool = False) -> Iterator[None]:
        """Loops over `axes`, with each value written in the outermost one where it can be."""
        self._values(stage, None)
        with contextlib.ExitStack() as loops:
            for axis in axes:
                if float_sum and axis == axes[-1] and not self._is_short(axis):
                    self.line("#pragma omp simd reduction(+ : total)")  # leave to add in another order
                loops.enter_context(self._for(axis))
                self._values(stage, axis)
            yield

    def _values(self, stage: Stage, opened: int | None) -> None:
        for at, needs in list(self._pending.items()):
            needs.difference_update([opened])
            if not needs:
                del self._pending[at]
                value = self._computed(self._program.ops[at]) if at in stage.inline else self._kept(at)
                self.line(f"{c_type(held(self._program.ops[at].dtype))} v{at} = {value};")

    def _computed(self, op: Op) -> str:
        args, given = [f"v{arg}" for arg in op.args], [self._program.ops[arg] for arg in op.args]
        match op.kind:
            case "const":
                return expressions.from_bits(f"{expressions.bits_of(op.data):#x}u", op.dtype)
            case "scalar":
                return expressions.from_bits(f"n{op.param}", op.dtype)
            case "index":
                return expressions.cast(f"({self._position(op)})", I64, op.dtype)
            case "load":
                value = expressions.loaded(self._element(op), op.dtype)
                return value if op.guard is None else f"v{op.guard} ? {value} : 0"
            case "cast":
                return expressions.cast(args[0], given[0].dtype, op.dtype)
            case "wrap":
                return f"{args[0]} + ({args[0]} < 0 ? {self._size(op.index.offset)} : 0)"
            case "read":
                return self._temporary(op.args[0])
            case "loop":
                return f"{self._axis(op.counter)} < {args[0]}"
        if (
            op.name == "pow"
            and given[1].kind == "const"
            and (product := expressions.power(args[0], given[1].data, op.dtype))
        ):
            return product
        return expressions.elementwise(op.name, args, [each.dtype for each in given], op.dtype)

    def _kept(self, at: int) -> str:
        op, value = self._program.ops[at], self._temporary(at)
        if at in self._reductions:
            value = expressions.reduction(op).leave.format(value)
        return expressions.rounded(value, op.dtype) if op.axes else value

    def _temporary(self, at: int) -> str:
        position = ""
        for axis in self._temporaries[at].axes:
            position = f"({position}) * {self._extent(axis)} + {self._axis(axis)}" if position else self._axis(axis)
        return f"t{at}[{position or 0}]"

    def _element(self, op: Op) -> str:
        return f"p{op.param}[{self._position(op)}]"

    def _position(self, op: Op) -> str:
        parts = [self._size(op.index.offset)] * (op.index.offset != 0 or not op.index.terms)
        parts += [self._axis(axis) + f" * {self._size(stride)}" * (stride != 1) for axis, stride in op.index.terms]
        return " + ".join(parts + [f"v{op.shift}"] * (op.shift is not None))

    def _for(self, axis: int, stop: str = "") -> contextlib.AbstractContextManager[None]:
        return self.block(f"for (int64_t a{axis} = 0; a{axis} < {stop or self._extent(axis)}; a{axis}++)")

    def _axis(self, axis: int) -> str:
        return "0L" if self._accesses.steps(axis) == 1 else f"a{axis}"

    def _is_short(self, axis: int) -> bool:
        return isinstance(steps := self._accesses.steps(axis), int) and steps < _SHORT

    def _extent(self, axis: int) -> str:
        steps, declared = self._accesses.steps(axis), self._program.axes[axis]
        return (
            f"(({self._size(declared.extent)} - 1) / {self._size(declared.per)} + 1)"
            if steps is None
            else self._size(steps)
        )

    def _size(self, size: Size) -> str:
        if isinstance(size, int):
            return (
                f"{size}L"
                if 0 <= size < 2**63
                else f"({size}L)"
                if -(2**63) < size < 0
                else f"(int64_t){size % 2**64}u"
            )
        terms = (
            [self._size(factor), *(f"n{self._sizes[atom.name]}" for atom in atoms)] for atoms, factor in size.terms
        )
        return f"({' + '.join(' * '.join(term).removeprefix('1L * ') for term in terms)})"
