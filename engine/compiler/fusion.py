"""Deciding which nodes share a kernel.

Nodes are visited from last to first. Each joins the kernel of its readers if they are all in one kernel and
all want the same element of it; otherwise it is written to memory by a kernel of its own. So nothing is
computed twice. A kernel holds one contraction with its epilogue, or any number of reductions over the same
axes: a reduction whose result is broadcast back over those axes reuses them, which makes a softmax or a
layer norm one kernel. Attention is a contraction whose first operand, the scores, is computed in its kernel.
A constant border is never a member of its reader's kernel, whose loads keep within bounds instead.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from kprof.engine.core import symbolic
from kprof.engine.core.symbolic import Size
from kprof.engine.graph.node import Node, Operand
from kprof.engine.graph.view import REMEMBERED, Shape, View, dense
from kprof.engine.ir.program import SOFTMAXES, Index

Element = tuple[Index, ...]  # an element of a node, in terms of a kernel's axes

INLINE = ("const", "range")  # cheaper to compute anywhere than to load
CONTRACTIONS = ("matmul", *SOFTMAXES)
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
    depths: dict[Node, int] = field(default_factory=dict)  # the axis that each `scores` sums over
    requests: dict[Node, Element] = field(default_factory=dict)  # what its members want of nodes that may join

    def reads(self, node: Node) -> Iterator[tuple[Operand, Element]]:
        """Each source of a member, with the element of its view that the member needs."""
        element = self.members[node]
        if node.kind == "scores":
            element += (_along(self.depths[node]),)
        elif node.kind in ("reduce", *CONTRACTIONS):
            element += tuple(map(_along, self.inner))
        return ((source, element) for source in node.sources)

    def renumber(self, axes: Sequence[Index], extents: list[Size]) -> None:
        """Go over to new axes, given each old one in terms of them. Only a free axis may become several."""
        self.extents, self.element = extents, _in_terms_of(axes, self.element)
        self.inner = tuple(axes[axis].terms[0][0] for axis in self.inner)
        self.depths = {node: axes[axis].terms[0][0] for node, axis in self.depths.items()}
        for elements in (self.members, self.requests):
            elements.update({node: _in_terms_of(axes, element) for node, element in elements.items()})


def fuse(pending: Sequence[Node], roots: Collection[Node]) -> list[Group]:
    """The kernels for `pending`, which is in order and closed under inputs. `roots` must reach memory."""
    epilogues, statistics = _epilogues(pending), _statistics(pending)
    wanted: dict[Node, Group | None] = dict.fromkeys(roots)  # None: it must be in memory
    groups = []
    for node in reversed(pending):
        if node.kind in ("host", "empty") or (node.kind in INLINE and node not in wanted):
            continue
        if node.kind == "pad":
            wanted.update({source.node: None for source in node.sources if source.node.kind not in INLINE})
            if node.forced or node in wanted:
                groups.append(_new_group(node))
            continue
        group = None if node.forced or node.kind == "write" else wanted.get(node)
        if not (group and _suits(group, node, epilogues, statistics) and _join(group, group.requests[node], node)):
            group = _new_group(node)
            groups.append(group)
        if node.base:
            wanted[node.base] = None
        if not group.inner:
            _split_for_epilogue(group, node, epilogues, wanted)
        _request_sources(group, node, wanted)
    for group in groups:
        _put_windows_first(group)
    return groups[::-1]


def _request_sources(group: Group, node: Node, wanted: dict[Node, Group | None]) -> None:
    for position, (source, element) in enumerate(group.reads(node)):
        multiplied = node.kind in ("matmul", "scores") or (node.kind, position) == ("blend", 1)
        if node.limit or (node.kind, position) == ("gather", 0) or (multiplied and source.node.kind != "pad"):
            wanted[source.node] = None
        elif source.node.kind not in (*INLINE, "done"):
            inner = through(source, element, group.extents)
            if inner is None:
                wanted[source.node] = None
            elif source.node.kind != "pad":
                agrees = wanted.get(source.node, group) is group
                wanted[source.node] = (
                    group if agrees and group.requests.setdefault(source.node, inner) == inner else None
                )


def _split_for_epilogue(group: Group, node: Node, epilogues: set[Node], wanted: Mapping[Node, Group | None]) -> None:
    """Cut an axis in two where a product has two, as heads that share their keys do, so that the product can join."""
    for position, source in enumerate(node.sources):
        product = source.node
        if product not in epilogues or product in wanted or product.forced or len(product.readers) != 1:
            continue
        for boundary in dense(product.shape).strides:
            for axis, step in flatten(source.view, list(group.reads(node))[position][1]).terms:
                low = symbolic.divide(boundary, step)
                high = symbolic.divide(group.extents[axis], low) if isinstance(low, int) and low > 1 else None
                if isinstance(low, int) and high is not None and high != 1:
                    axes = [_along(each + (each > axis)) for each in range(len(group.extents))]
                    axes[axis] = Index(0, ((axis, low), (axis + 1, 1)))
                    group.renumber(axes, [*group.extents[:axis], high, low, *group.extents[axis + 1 :]])
                    break


def _put_windows_first(group: Group) -> None:
    """On the host, values lie in the order of the axes, and rows as short as a window's are slow."""
    free = [axis for axis in range(len(group.extents)) if axis not in group.inner]
    if not (free and group.inner and any(s.node.kind == "pad" for node in group.members for s in node.sources)):
        return
    if symbolic.bounds(group.extents[group.inner[-1]])[1] <= symbolic.bounds(group.extents[free[-1]])[1]:
        order = [*group.inner, *free]
        group.renumber([_along(order.index(axis)) for axis in sorted(order)], [group.extents[axis] for axis in order])


@lru_cache(REMEMBERED)
def _along(axis: int) -> Index:
    return Index(0, ((axis, 1),))


def _in_terms_of(axes: Sequence[Index], element: Element) -> Element:
    found = []
    for index in element:
        found.append(Index(index.offset))
        for axis, stride in index.terms:
            found[-1] = found[-1].plus(axes[axis], stride)
    return tuple(found)


@lru_cache(REMEMBERED)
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
    group = Group(root, extents, tuple(Index() if n == 1 else _along(next(axes)) for n in shape))
    _join(group, group.element, root)
    return group


def _suits(group: Group, node: Node, epilogues: set[Node], statistics: set[Node]) -> bool:
    """Whether joining a group leaves a node with what it belongs to: its matmul, or its reductions."""
    element = group.requests[node]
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
    contracts = node.kind in CONTRACTIONS
    if node.kind == "scores":
        group.depths[node], group.contracts = len(group.extents), True
        group.extents.append(symbolic.value(node.sources[0].shape[-1]))
    elif contracts or node.kind == "reduce":
        used = _axes_of(element, node.shape, group.extents)
        if used is None or group.contracts or (contracts and group.inner):
            return False
        summed = list(node.sources[0].shape[len(node.shape) :])
        others = tuple(axis for axis in range(len(group.extents)) if axis not in used)
        if not others and not group.inner:
            others = tuple(range(len(group.extents), len(group.extents) + len(summed)))
            group.extents += summed
        elif contracts or group.inner not in ((), others) or [group.extents[a] for a in others] != summed:
            return False
        group.inner, group.contracts = others, contracts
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


def through(source: Operand, element: Element, extents: Sequence[Size]) -> Element | None:
    """The element of a source's node behind an element of its view, if no division is needed to find it."""
    return _through(source.node.shape, source.view, element, tuple(extents))


@lru_cache(REMEMBERED)
def _through(shape: Shape, view: View, element: Element, extents: Shape) -> Element | None:
    whole = dense(shape)
    if view == whole:
        return element
    flat = flatten(view, element)
    dims = [dim for dim, n in enumerate(shape) if n != 1]
    found, rest = [Index() for _ in shape], flat.offset
    for dim in dims:
        stride = whole.strides[dim]
        if isinstance(rest, int) and isinstance(stride, int):
            start, rest = divmod(rest, stride)
            found[dim] = Index(start)
    if rest != 0:
        return None
    for axis, step in (term for term in flat.terms if extents[term[0]] != 1):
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
        if node.kind in CONTRACTIONS or (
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
