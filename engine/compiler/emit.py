"""Writing a fused group of nodes as a kernel program."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kprof.engine.compiler.elements import Element, flatten, through
from kprof.engine.compiler.fusion import CONTRACTIONS, INLINE, Group
from kprof.engine.compiler.naming import kernel_name
from kprof.engine.core import ops, symbolic
from kprof.engine.core.dtypes import BOOL, I64
from kprof.engine.core.maker import Maker
from kprof.engine.core.site import Site
from kprof.engine.core.symbolic import Atom, Size, Sym
from kprof.engine.graph.build import Picks
from kprof.engine.graph.node import Node, Operand
from kprof.engine.graph.view import dense
from kprof.engine.ir.program import ACROSS, Axis, Blame, Index, Op, Param, Program


@dataclass(frozen=True)
class Fused:
    program: Program
    args: tuple[Node | Sym, ...]  # for each parameter, the node whose memory it is, or a size
    site: Site
    makers: tuple[Maker, ...]  # for each op


def emit(group: Group, homes: Mapping[Node, Node], in_memory: Collection[Node]) -> Fused:
    """`homes` gives, for a write, the first version of its storage; `in_memory` is what any group writes."""
    return _Emitter(group, homes, in_memory).finish()


class _Emitter:
    def __init__(self, group: Group, homes: Mapping[Node, Node], in_memory: Collection[Node]) -> None:
        self._group, self._homes, self._in_memory = group, homes, in_memory
        self._ops: dict[Op, int] = {}  # equal ops are one op
        self._makers: list[Maker] = []
        self._maker: Maker
        self._buffers: dict[Node, int] = {}
        self._sizes: dict[Atom, Atom] = {}
        self._values: dict[Node, int] = {}

    def finish(self) -> Fused:
        group, root = self._group, self._group.root
        nodes = list(reversed(group.members))
        for node in nodes:
            self._maker = Maker(node.label, node.site, group.members[node])
            if not (node.kind == "logsumexp" and group.softmax):
                self._values[node] = self._compute(node)
            if node.kind == "blend" and (log := node.sources[2].node) in group.kept:
                self._values[log] = self._add(Op("log_total", log.dtype, (self._values[node],)))
        for node in group.kept:
            place = self._index(flatten(dense(node.shape), group.members[node]))
            self._add(Op("store", node.dtype, (self._values[node],), param=self._param(node), index=place))
        view, picks, reduction = root.data if root.kind == "write" else (dense(root.shape), (), "")
        shift = self._shift(root, picks)
        out, index = self._param(root), self._index(flatten(view, group.element))
        if reduction:  # each element of the view counts, even along an axis on which nothing changes
            strides = {axis: 0 for each in group.element for axis, _ in each.terms} | dict(index.terms)
            index = Index(index.offset, tuple(sorted(strides.items())))
        self._add(Op("store", root.dtype, (self._values[root],), reduction, out, index, shift))
        self._add(Op("return", BOOL))

        axes = tuple(map(self._axis, range(len(group.extents))))
        if root.kind in ACROSS:
            axes = (*axes[:-1], axes[-1]._replace(kind="lane"))
        names = {self._param(node): f"kept{nth}" for nth, node in enumerate(group.kept)} | {out: "out"}
        params = [
            Param(names.get(at, f"in{at}"), "buffer", node.dtype, self._size(symbolic.product(node.shape)))
            for node, at in self._buffers.items()
        ]
        params += [Param(atom.name, "size", I64) for atom in self._sizes.values()]
        lines = tuple([maker.site.line for maker in self._makers])
        program = Program(tuple(params), axes, tuple(self._ops), (), kernel_name(nodes), lines)
        args: tuple[Node | Sym, ...] = (*self._buffers, *map(symbolic.of_atom, self._sizes))
        anchor = next((node for node in reversed(nodes) if node.kind in ("reduce", *CONTRACTIONS)), root)
        return Fused(program, args, anchor.site, tuple(self._makers))

    def _compute(self, node: Node) -> int:
        if node.kind == "pad":
            return self._padded(node, self._group.element)
        reads = list(self._group.reads(node))
        if node.kind in INLINE:
            return self._read(node.whole, self._group.element, inline=True)
        if node.kind == "gather":
            source, element = reads[0]
            index, shift = self._index(flatten(source.view, element)), self._shift(node, node.data)
            return self._add(Op("load", node.dtype, param=self._param(source.node), index=index, shift=shift))
        if node.kind == "write":
            return self._read(*reads[0])
        reads = reads[:2] if node.kind == "blend" else reads
        args = tuple(self._read_within(node, *read) if node.limit else self._read(*read) for read in reads)
        if node.kind == "cast":
            same = node.sources[0].dtype is node.dtype
            return args[0] if same else self._add(Op("cast", node.dtype, args, name=node.data or ""))
        if node.kind == "check":
            return self._add(Op("check", node.dtype, args, data=Blame(*node.data).encoded))
        if node.kind in ACROSS:
            return self._add(Op(node.kind, node.dtype, args, name=node.data, index=self._group.element[-1]))
        if node.kind == "map":
            return self._add(Op("map", node.dtype, args, name=node.data))
        if node.kind == "scores":
            return self._add(Op("contract", node.dtype, args, axes=(self._group.depths[node],)))
        kind = "contract" if node.kind == "matmul" else node.kind
        return self._add(Op(kind, node.dtype, args, name=node.data or "", axes=self._group.inner))

    def _read(self, source: Operand, element: Element, inline: bool = False, guard: int | None = None) -> int:
        node = source.node
        if node in self._values:
            return self._values[node]
        if node.kind == "pad" and node not in self._in_memory:
            inner = through(source, element, self._group.extents)
            assert inner is not None
            return self._padded(node, inner)
        inline = inline or (node.kind in INLINE and node not in self._in_memory)
        if inline and node.kind == "const":
            return self._add(Op("const", node.dtype, data=node.data))
        flat = flatten(source.view, element)
        if inline:
            start, step = node.data
            return self._add(Op("index", I64, index=self._index(Index(start).plus(flat, step))))
        return self._add(Op("load", node.dtype, param=self._param(node), index=self._index(flat), guard=guard))

    def _padded(self, node: Node, element: Element) -> int:
        (source,), (starts, border), inside = node.sources, node.data, None
        element = tuple(index.plus(Index(-start)) for index, start in zip(element, starts, strict=True))
        for index, length, padded in zip(element, source.shape, node.shape, strict=True):
            if length != padded:
                limit = self._add(Op("index", I64, index=self._index(Index(length))))
                bound = self._add(Op("within", BOOL, (limit,), index=self._index(index)))
                inside = bound if inside in (None, bound) else self._add(Op("map", BOOL, (inside, bound), name="and"))
        assert inside is not None
        value = self._read(source, element, guard=inside)
        if not any(border) and source.node.kind not in INLINE:
            return value
        outside = self._add(Op("const", node.dtype, data=border))
        return self._add(Op("map", node.dtype, (inside, value, outside), name="where"))

    def _read_within(self, node: Node, source: Operand, element: Element) -> int:
        """Past the end of a short last shard, a reduction reads what leaves its result as it is."""
        assert node.limit is not None
        (axis, length), dtype = node.limit, source.dtype
        position = self._add(Op("index", I64, index=element[axis].plus(element[0], source.shape[axis])))
        inside = self._add(Op("map", BOOL, (position, self._add(Op("index", I64, index=Index(length)))), name="lt"))
        index = self._index(flatten(source.view, element))
        loaded = self._add(Op("load", dtype, param=self._param(source.node), index=index, guard=inside))
        if node.data in (None, "sum"):
            return loaded
        neutral = self._add(Op("const", dtype, data=ops.neutral(node.data, dtype).tobytes()))
        return self._add(Op("map", dtype, (inside, loaded, neutral), name="where"))

    def _shift(self, node: Node, picks: Picks) -> int | None:
        """How far a gather's or a scatter's indexes move each access."""
        total, name, blame = None, "" if node.rules.negative else "bound", Blame(node.rules.op).encoded
        for read, (length, stride) in zip(list(self._group.reads(node))[1:], picks, strict=False):
            step = self._add(Op("wrap", I64, (self._read(*read),), name, index=self._index(Index(length)), data=blame))
            if stride != 1:
                scale = self._add(Op("index", I64, index=self._index(Index(stride))))
                step = self._add(Op("map", I64, (step, scale), name="mul"))
            total = step if total is None else self._add(Op("map", I64, (total, step), name="add"))
        return total

    def _add(self, op: Op) -> int:
        if op not in self._ops:
            self._ops[op] = len(self._ops)
            self._makers.append(self._maker)
        return self._ops[op]

    def _param(self, node: Node) -> int:
        return self._buffers.setdefault(self._homes.get(node, node), len(self._buffers))

    def _index(self, index: Index) -> Index:
        if isinstance(index.offset, int) and all(isinstance(stride, int) for _, stride in index.terms):
            return index
        return Index(self._size(index.offset), tuple((axis, self._size(stride)) for axis, stride in index.terms))

    def _size(self, size: Size) -> Size:
        """Bound variables become parameters, so that one program serves all their values."""

        def parameter(atom: Atom) -> Size:
            if atom not in self._sizes:
                self._sizes[atom] = Atom(f"n{len(self._sizes)}", atom.low, atom.high)
            return symbolic.of_atom(self._sizes[atom])

        return symbolic.substitute(size, parameter)

    def _axis(self, axis: int) -> Axis:
        inner, extent = self._group.inner, self._size(self._group.extents[axis])
        if axis in self._group.depths.values():
            return Axis(f"d{axis}", extent, kind="lane")
        first = len(inner) if inner == tuple(range(len(inner))) else 0  # of the free axes
        return Axis(f"k{inner.index(axis)}" if axis in inner else f"i{axis - first}", extent)
