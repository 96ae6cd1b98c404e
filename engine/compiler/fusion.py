"""Deciding which nodes share a kernel.

Nodes are visited from last to first. Each joins the kernel of its readers if they are all in one kernel and
all want the same element of it; otherwise it is written to memory by a kernel of its own. So nothing is
computed twice. A kernel holds one contraction with its epilogue, or any number of reductions over the same
axes: a reduction whose result is broadcast back over those axes reuses them, which makes a softmax or a
layer norm one kernel. Attention is a contraction whose first operand, the scores, is computed in its kernel.
An op's statistics, such as the mean that a norm keeps for its backward pass, are written by the op's kernel.
A constant border is never a member of its reader's kernel, whose loads keep within bounds instead.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from kprof.engine.compiler.elements import Element, along, axes_of, flatten, in_terms_of, through
from kprof.engine.core import symbolic
from kprof.engine.core.symbolic import Size
from kprof.engine.graph.node import Node, Operand
from kprof.engine.graph.view import Shape, dense
from kprof.engine.ir.program import SOFTMAXES, Index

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
    requests: dict[Node, Element | None] = field(default_factory=dict)  # what it reads; None if from memory
    kept: list[Node] = field(default_factory=list)  # the members that it writes besides the root
    product: Node | None = None  # the one whose epilogue it holds
    softmax: bool = False  # it holds a blend, which gives the logsumexp of its scores too

    def reads(self, node: Node) -> Iterator[tuple[Operand, Element]]:
        """Each source of a member, with the element of its view that the member needs."""
        element = self.members[node]
        if node.kind == "scores":
            element += (along(self.depths[node]),)
        elif node.kind in ("reduce", *CONTRACTIONS):
            element += tuple(map(along, self.inner))
        return ((source, element) for source in node.sources)

    def renumber(self, axes: Sequence[Index], extents: list[Size]) -> None:
        """Go over to new axes, given each old one in terms of them. Only a free axis may become several."""
        self.extents, self.element = extents, in_terms_of(axes, self.element)
        self.inner = tuple(axes[axis].terms[0][0] for axis in self.inner)
        self.depths = {node: axes[axis].terms[0][0] for node, axis in self.depths.items()}
        self.members = {node: in_terms_of(axes, element) for node, element in self.members.items()}
        self.requests = {node: element and in_terms_of(axes, element) for node, element in self.requests.items()}


def fuse(pending: Sequence[Node], roots: Collection[Node]) -> list[Group]:
    """The kernels for `pending`, which is in order and closed under inputs. `roots` must reach memory."""
    return _Fusion(pending, set(roots)).groups()


class _Fusion:
    def __init__(self, pending: Sequence[Node], roots: set[Node]) -> None:
        self._pending, self._roots = pending, roots
        self._epilogues, self._statistics = _epilogues(pending, ()), _statistics(pending)
        self._products = _epilogues(pending, roots)
        self._readers: dict[Node, dict[Group, None]] = {}  # the kernels that read each node
        self._alone: set[Node] = set()  # what must be the root of a kernel

    def groups(self) -> list[Group]:
        groups = []
        for node in reversed(self._pending):
            is_wanted = node in self._roots or node in self._alone or node in self._readers
            if node.kind in ("host", "empty") or (node.kind in INLINE and not is_wanted):
                continue
            if node.kind == "pad":
                self._alone.update(source.node for source in node.sources if source.node.kind not in INLINE)
                groups += [_new_group(node)] if node.forced or is_wanted else []
                continue
            if (group := self._joined(node)) is None:
                groups.append(group := _new_group(node))
            group.product = group.product or self._products.get(node)
            if node.base:
                self._alone.add(node.base)
            if not group.inner:
                self._split_for_epilogue(group, node)
            self._request_sources(group, node)
        for group in groups:
            _put_windows_first(group)
        return groups[::-1]

    def _joined(self, node: Node) -> Group | None:
        """The first kernel to read a node, if the node can be computed there."""
        readers = self._readers.get(node)
        if not readers or node.forced or node in self._alone or node.kind in ("write", *INLINE):
            return None
        group, is_kept = min(readers, key=lambda each: each.root.serial), len(readers) > 1 or node in self._roots
        element = group.requests[node]
        if element is None or (is_kept and not self._is_by_product(group, element, node)):
            return None
        if not (self._suits(group, element, node) and _join(group, element, node)):
            return None
        group.kept += [node] * is_kept
        return group

    def _is_by_product(self, group: Group, element: Element, node: Node) -> bool:
        """Whether a node is a statistic of an op in the kernel, of which the kernel has each element once."""
        if not (node in self._statistics or node.kind == "logsumexp") or node.split or group.root.split:
            return False
        used = axes_of(element, node.shape, group.extents)
        ours = (reader for reader in node.live_readers() if reader in group.members)
        same_op = any(reader.site is node.site and reader.label == node.label for reader in ours)
        return same_op and used is not None and used.isdisjoint(group.inner)

    def _suits(self, group: Group, element: Element, node: Node) -> bool:
        """Whether joining a group leaves a node with what it belongs to: its matmul, or its reductions."""
        if node.kind == "logsumexp" and group.softmax:
            return True
        if len(group.members) >= _MAX_NODES or (node in self._epilogues and group.inner and not group.contracts):
            return False
        if group.product and self._products.get(node, group.product) is not group.product:
            return False
        for source in node.sources if node.kind == "map" else ():
            if source.node in self._statistics and source.view.repeats:
                spread = [index for index, stride in zip(element, source.view.strides, strict=True) if stride == 0]
                axes = tuple(sorted(axis for index in spread for axis, _ in index.terms))
                whole = len(axes_of(element, node.shape, group.extents) or ()) == len(group.extents)
                if group.contracts or not whole or group.inner not in ((), axes):
                    return False
        return True

    def _request_sources(self, group: Group, node: Node) -> None:
        for position, (source, element) in enumerate(group.reads(node)):
            kind = source.node.kind
            multiplied = node.kind in ("matmul", "scores") or (node.kind, position) == ("blend", 1)
            if node.limit or (node.kind, position) == ("gather", 0) or (multiplied and kind != "pad"):
                inner = None
            elif kind in (*INLINE, "done"):
                continue
            else:
                inner = through(source, element, group.extents)
                if kind == "pad" and inner is not None:
                    continue
            self._readers.setdefault(source.node, {})[group] = None
            group.requests[source.node] = inner if group.requests.get(source.node, inner) == inner else None

    def _split_for_epilogue(self, group: Group, node: Node) -> None:
        """Cut an axis where a product has two, as heads that share their keys do, so that it can join."""
        for position, source in enumerate(node.sources):
            made = source.node
            if made not in self._products or made in self._roots or made.forced or len(made.readers) != 1:
                continue
            for boundary in dense(made.shape).strides if source.shape != made.shape else ():
                for axis, step in flatten(source.view, list(group.reads(node))[position][1]).terms:
                    low = symbolic.divide(boundary, step)
                    high = symbolic.divide(group.extents[axis], low) if isinstance(low, int) and low > 1 else None
                    if isinstance(low, int) and high is not None and high != 1:
                        axes = [along(each + (each > axis)) for each in range(len(group.extents))]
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
        group.renumber([along(order.index(axis)) for axis in sorted(order)], [group.extents[axis] for axis in order])


def _new_group(root: Node) -> Group:
    shape: Shape = root.data[0].shape if root.kind == "write" else root.shape
    extents = [n for n in shape if n != 1]
    axes = iter(range(len(extents)))
    group = Group(root, extents, tuple(Index() if n == 1 else along(next(axes)) for n in shape))
    _join(group, group.element, root)
    return group


def _join(group: Group, element: Element, node: Node) -> bool:
    """Add a node to a group, if it can run there."""
    must_run_whole = node.kind == "check" or (node.kind == "gather" and node.rules.op)  # or a fault could be missed
    if must_run_whole and axes_of(element, node.shape, group.extents) is None:
        return False
    contracts = node.kind in CONTRACTIONS
    if node.kind == "scores":
        group.depths[node], group.contracts = len(group.extents), True
        group.extents.append(symbolic.value(node.sources[0].shape[-1]))
    elif (contracts or node.kind == "reduce") and not (node.kind == "logsumexp" and group.softmax):
        used = axes_of(element, node.shape, group.extents)
        if used is None or group.contracts or (contracts and group.inner):
            return False
        summed = list(node.sources[0].shape[len(node.shape) :])
        others = tuple(axis for axis in range(len(group.extents)) if axis not in used)
        if not others and not group.inner:
            others = tuple(range(len(group.extents), len(group.extents) + len(summed)))
            group.extents += summed
        elif contracts or group.inner not in ((), others) or [group.extents[a] for a in others] != summed:
            return False
        elif any(axis in others for kept in group.kept for index in group.members[kept] for axis, _ in index.terms):
            return False  # with two stores along them, the reduced axes could not be walked in chunks
        group.inner, group.contracts, group.softmax = others, contracts, node.kind == "blend"
    group.members[node] = element
    return True


def _epilogues(pending: Sequence[Node], ends: Collection[Node]) -> dict[Node, Node]:
    """Elementwise chains that hang off a product, each with the last such product. None goes on from one of `ends`."""
    found: dict[Node, Node] = {}
    for node in pending:
        if node.kind in CONTRACTIONS:
            found[node] = node
        elif node.kind in ("map", "cast"):
            lone = (s.node for s in node.sources if s.node in found and len(s.node.readers) == 1 and not s.view.repeats)
            if products := [found[each] for each in lone if each not in ends]:
                found[node] = max(products, key=lambda product: product.serial)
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
