"""Deciding which nodes share a kernel.

Nodes are visited from last to first. Each joins the kernel of its readers if they are all in one kernel and
all want the same element of it; otherwise it is written to memory by a kernel of its own. So nothing is
computed twice. A kernel holds one contraction with its epilogue, or any number of reductions over the same
axes: a reduction whose result is broadcast back over those axes reuses them, which makes a softmax or a
layer norm one kernel.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from kprof.engine.core import symbolic
from kprof.engine.core.symbolic import Size
from kprof.engine.graph.node import Node, Operand
from kprof.engine.graph.view import Shape, View, dense
from kprof.engine.ir.program import Index

Element = tuple[Index, ...]  # an element of a node, in terms of a kernel's axes

INLINE = ("const", "range")  # cheaper to compute anywhere than to load
_MAX_NODES = 512  # in one kernel


@dataclass(eq=False)
class Group:
    """The nodes of one kernel. `root` is the one that it writes."""

    root: Node
    extents: list[Size]
    element: Element  # the root's element or, for a write, the element of the view that it writes
    inner: tuple[int, ...] = ()  # the axes that it reduces or contracts
    contracts: bool = False
    members: dict[Node, Element] = field(default_factory=dict)

    def reads(self, node: Node) -> Iterator[tuple[Operand, Element]]:
        """Each source of a member, with the element of its view that the member needs."""
        element = self.members[node]
        if node.kind in ("reduce", "matmul"):
            element += tuple(Index(0, ((axis, 1),)) for axis in self.inner)
        return ((source, element) for source in node.sources)


def fuse(pending: Sequence[Node], roots: Collection[Node]) -> list[Group]:
    """The kernels for `pending`, which is in order and closed under inputs. `roots` must reach memory."""
    epilogues, statistics = _epilogues(pending), _statistics(pending)
    wanted: dict[Node, tuple[Group, Element] | None] = dict.fromkeys(roots)  # None: it must be in memory
    groups = []
    for node in reversed(pending):
        if node.kind in ("host", "empty") or (node.kind in INLINE and node not in wanted):
            continue
        request = None if node.forced or node.kind == "write" else wanted.get(node)
        if request and _suits(*request, node, epilogues, statistics) and _join(*request, node):
            group = request[0]
        else:
            group = _new_group(node)
            groups.append(group)
        if node.base:
            wanted[node.base] = None
        for position, (source, element) in enumerate(group.reads(node)):
            if node.kind == "matmul" or node.limit or (node.kind == "gather" and position == 0):
                wanted[source.node] = None
            elif source.node.kind not in (*INLINE, "done"):
                inner = _through(source, element, group.extents)
                request = None if inner is None else (group, inner)
                wanted[source.node] = request if wanted.get(source.node, request) == request else None
    return groups[::-1]


def flatten(view: View, element: Element) -> Index:
    """An element of a view, as a position in the storage."""
    flat = Index(view.offset)
    for index, stride in zip(element, view.strides, strict=True):
        flat = flat.plus(index, stride)
    return flat


def _new_group(root: Node) -> Group:
    shape: Shape = root.data[0].shape if root.kind == "write" else root.shape
    extents = [n for n in shape if n != 1]
    axes = iter(range(len(extents)))
    group = Group(root, extents, tuple(Index() if n == 1 else Index(0, ((next(axes), 1),)) for n in shape))
    _join(group, group.element, root)
    return group


def _suits(group: Group, element: Element, node: Node, epilogues: set[Node], statistics: set[Node]) -> bool:
    """Whether joining a group leaves a node with what it belongs to: its matmul, or its reductions."""
    if len(group.members) >= _MAX_NODES or (node in epilogues and group.inner and not group.contracts):
        return False
    for source in node.sources if node.kind == "map" else ():
        if source.node in statistics and source.view.repeats:
            spread = [index for index, stride in zip(element, source.view.strides, strict=True) if stride == 0]
            axes = tuple(sorted(axis for index in spread for axis, _ in index.terms))
            whole = len(_axes_of(element, node.shape, group.extents) or ()) == len(group.extents)
            if group.contracts or not whole or group.inner not in ((), axes):
                return False
    return True


def _join(group: Group, element: Element, node: Node) -> bool:
    """Add a node to a group, if it can run there."""
    must_run_whole = node.kind == "check" or (node.kind == "gather" and node.rules.op)  # or a fault could be missed
    if must_run_whole and _axes_of(element, node.shape, group.extents) is None:
        return False
    if node.kind in ("reduce", "matmul"):
        used = _axes_of(element, node.shape, group.extents)
        if used is None or group.contracts or (node.kind == "matmul" and group.inner):
            return False
        summed = list(node.sources[0].shape[len(node.shape) :])
        others = tuple(axis for axis in range(len(group.extents)) if axis not in used)
        if not others and not group.inner:
            others = tuple(range(len(group.extents), len(group.extents) + len(summed)))
            group.extents += summed
        elif node.kind == "matmul" or group.inner not in ((), others) or [group.extents[a] for a in others] != summed:
            return False
        group.inner, group.contracts = others, node.kind == "matmul"
    group.members[node] = element
    return True


def _axes_of(element: Element, shape: Shape, extents: Sequence[Size]) -> set[int] | None:
    """The axes that an element runs over, if they cover the node exactly once."""
    used, covered = set(), 1
    for index in element:
        for axis, _ in index.terms:
            if axis in used:
                return None
            used.add(axis)
            covered *= extents[axis]  # type: ignore[assignment]
    return used if covered == symbolic.product(shape) else None


def _through(source: Operand, element: Element, extents: Sequence[Size]) -> Element | None:
    """The element of a source's node behind an element of its view, if no division is needed to find it."""
    shape = source.node.shape
    whole = dense(shape)
    if source.view == whole:
        return element
    flat = flatten(source.view, element)
    dims = [dim for dim, n in enumerate(shape) if n != 1]
    found, rest = [Index() for _ in shape], flat.offset
    for dim in dims:
        stride = whole.strides[dim]
        if isinstance(rest, int) and isinstance(stride, int):
            start, rest = divmod(rest, stride)
            found[dim] = Index(start)
    if rest != 0:
        return None
    for axis, step in flat.terms:
        for dim in dims:
            if isinstance(scale := symbolic.divide(step, whole.strides[dim]), int):
                found[dim] = found[dim].plus(Index(0, ((axis, scale),)))
                break
        else:
            return None
    return tuple(found) if all(_stays_within(i, n, extents) for i, n in zip(found, shape, strict=True)) else None


def _stays_within(index: Index, length: Size, extents: Sequence[Size]) -> bool:
    low = high = index.offset
    for axis, scale in index.terms:
        reach = (extents[axis] - 1) * scale
        low, high = (low, high + reach) if symbolic.at_most(0, scale) else (low + reach, high)
    return symbolic.bounds(low)[0] >= 0 and symbolic.bounds(length - 1 - high)[0] >= 0


def _epilogues(pending: Sequence[Node]) -> set[Node]:
    """Elementwise chains that hang off a matmul. They stay with it, even if a reduction follows."""
    found: set[Node] = set()
    for node in pending:
        if node.kind == "matmul" or (
            node.kind in ("map", "cast")
            and any(s.node in found and len(s.node.readers) == 1 and not s.view.repeats for s in node.sources)
        ):
            found.add(node)
    return found


def _statistics(pending: Sequence[Node]) -> set[Node]:
    """Reductions, and what is computed from them before they are broadcast back."""
    found: set[Node] = set()
    for node in pending:
        if node.kind == "reduce" or (
            node.kind in ("map", "cast") and any(s.node in found and not s.view.repeats for s in node.sources)
        ):
            found.add(node)
    return found
