"""The C for one element of a program: its sizes, places and values.

Every identifier is a letter and a position, so nothing that a user has named is in the text. `p` is a buffer, `n` its
length or any other parameter's bits, `t` a temporary, `a` an axis and `v` a value.
"""

from collections.abc import Collection, Mapping

from kprof.engine.compiler.c import expressions
from kprof.engine.compiler.c.nests import Temporary
from kprof.engine.compiler.c.stages import Stages
from kprof.engine.core.dtypes import I64
from kprof.engine.core.symbolic import Size
from kprof.engine.ir.program import Op


class Elements:
    def __init__(self, stages: Stages, temporaries: Mapping[int, Temporary]) -> None:
        self._program, self._accesses, self._temporaries = stages.program, stages.accesses, temporaries
        self._sizes = {param.name: at for at, param in enumerate(self._program.params) if param.kind == "size"}
        self._reductions = {stage.at for stage in stages.body if stage.kind == "reduce"}

    def computed(self, op: Op) -> str:
        """An op's value, from those of its operands."""
        args, given = [f"v{arg}" for arg in op.args], [self._program.ops[arg] for arg in op.args]
        match op.kind:
            case "const":
                return expressions.from_bits(f"{expressions.bits_of(op.data):#x}u", op.dtype)
            case "scalar":
                return expressions.from_bits(f"n{op.param}", op.dtype)
            case "index":
                return expressions.cast(f"({self._position(op)})", I64, op.dtype)
            case "load":
                value = expressions.loaded(self.accessed(op), op.dtype)
                return value if op.guard is None else f"v{op.guard} ? {value} : 0"
            case "cast":
                return (expressions.bitcast if op.name else expressions.cast)(args[0], given[0].dtype, op.dtype)
            case "check":
                return args[0]
            case "wrap":
                return f"{args[0]} + ({args[0]} < 0 ? {self._size(op.index.offset)} : 0)"
            case "within":
                return f"(uint64_t)({self._position(op)}) < (uint64_t){args[0]}"
            case "read":
                return self.temporary(op.args[0])
            case "loop":
                return f"{self._axis(op.counter)} < {args[0]}"
        is_power = op.name == "pow" and given[1].kind == "const"
        product = expressions.power(args[0], given[1].data, op.dtype) if is_power else None
        return product or expressions.elementwise(op.name, args, [each.dtype for each in given], op.dtype)

    def kept(self, at: int) -> str:
        """An op's value, from its temporary."""
        op, value = self._program.ops[at], self.temporary(at)
        if at in self._reductions:
            value = expressions.reduction(op).leave.format(value)
        return expressions.rounded(value, op.dtype) if op.axes or op.kind == "scan" else value

    def fails(self, op: Op, ranged: Collection[int]) -> str:
        """Whether an op would fail, were it not guarded, anywhere along the axes `ranged`."""
        if op.kind == "map":
            return f"v{op.args[1]} < 0"
        if op.kind == "check":
            return f"!v{op.args[1]}"
        if op.kind == "wrap":
            given, length = f"v{op.args[0]}", self._size(op.index.offset)
            signed = self._program.ops[op.args[0]].dtype.kind == "i"
            least = "0" if op.name else f"-{length}"
            return f"({given} >= {length}) | ({given} < {least})" if signed else f"{given} >= {length}"
        reaches = [f"({self.extent(axis)} - 1) * {self._size(step)}" for axis, step in op.index.terms if axis in ranged]
        start = self._position(op, without=ranged)
        ends = (" + ".join([start, *(f"{side}({reach})" for reach in reaches)]) for side in ("below", "above"))
        return " | ".join(f"((uint64_t)({end}) >= (uint64_t)n{op.param})" for end in dict.fromkeys(ends))

    def temporary(self, at: int) -> str:
        position = ""
        for axis in self._temporaries[at].axes:
            position = f"({position}) * {self.extent(axis)} + {self._axis(axis)}" if position else self._axis(axis)
        return f"t{at}[{position or 0}]"

    def accessed(self, op: Op) -> str:
        return f"p{op.param}[{self._position(op)}]"

    def extent(self, axis: int) -> str:
        steps, declared = self._accesses.steps(axis), self._program.axes[axis]
        if steps is None:
            return f"(({self._size(declared.extent)} - 1) / {self._size(declared.per)} + 1)"
        return self._size(steps)

    def _position(self, op: Op, without: Collection[int] = ()) -> str:
        parts = [self._size(op.index.offset)] if op.index.offset != 0 else []
        for axis, stride in op.index.terms:
            if axis not in without:
                parts.append(self._axis(axis) if stride == 1 else f"{self._axis(axis)} * {self._size(stride)}")
        return " + ".join(parts if op.shift is None else [*parts, f"v{op.shift}"]) or "0L"

    def _axis(self, axis: int) -> str:
        return "0L" if self._accesses.steps(axis) == 1 else f"a{axis}"

    def _size(self, size: Size) -> str:
        if not isinstance(size, int):
            terms = ([self._size(by), *(f"n{self._sizes[atom.name]}" for atom in atoms)] for atoms, by in size.terms)
            return f"({' + '.join(' * '.join(term).removeprefix('1L * ') for term in terms)})"
        if abs(size) >= 2**63:
            return f"(int64_t){size % 2**64}u"
        return f"{size}L" if size >= 0 else f"({size}L)"
