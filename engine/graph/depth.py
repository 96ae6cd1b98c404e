"""The limit on a chain of ops that have not run."""

from typing import TYPE_CHECKING

from kprof.engine.core import limits

if TYPE_CHECKING:
    from kprof.engine.graph.node import Node


def depth_after(inputs: "list[Node]") -> int:
    """The depth of a new node. That of an older one is too high if part of its chain has run since."""
    depth = 0
    for node in inputs:
        if node.depth > depth and node.kind != "done":
            depth = node.depth
    if depth >= limits.GRAPH_DEPTH and (depth := _measure(inputs)) >= limits.GRAPH_DEPTH:
        raise limits.LimitError(
            f"a chain of ops that have not run is past the limit of {limits.GRAPH_DEPTH:,}; "
            "call realize() in the loop that makes it"
        )
    return depth + 1


def _measure(inputs: "list[Node]") -> int:
    """Correct the depth of all that these need, and give the greatest."""
    pending: dict[int, Node] = {}
    stack = list(inputs)
    while stack:
        node = stack.pop()
        if node.kind != "done" and node.serial not in pending:
            pending[node.serial] = node
            stack += node.inputs
    for serial in sorted(pending):
        node = pending[serial]
        node.depth = 1 + max((source.depth for source in node.inputs if source.kind != "done"), default=0)
    return max((node.depth for node in inputs if node.kind != "done"), default=0)
