"""A storage is what a tensor and its views share. A write gives it a new version."""

import weakref
from collections.abc import Sequence

from kprof.engine.graph import build
from kprof.engine.graph.node import Node, Operand, pending_readers
from kprof.engine.graph.view import View


class Storage:
    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node
        node.hold()

    def __del__(self) -> None:
        self.node.let_go()

    def detached(self, operand: Operand, view: View | None) -> Operand:
        """An operand that a write through `view` can read while it runs.

        A kernel may read the very elements that it writes. Any other view of this storage is copied first.
        """
        if operand.node is not self.node or operand.view == view:
            return operand
        copy = build.cast(operand, operand.dtype, "copy")
        copy.node.forced = True
        return copy

    def write(
        self, label: str, view: View, value: Operand, indexes: Sequence[Operand] = (), picks: build.Picks = ()
    ) -> None:
        """Set the elements of a view, moved by indexes as in a gather. All have the view's shape."""
        old = self.node
        if 0 in view.shape:
            return
        if old.kind not in ("done", "write") and not indexes and view == old.whole.view:
            # Nothing has its address yet, so the new value can simply take its place, and still be fused.
            new = build.cast(value, old.dtype, label).node
            new.name = old.name
        else:
            readers = pending_readers(old)
            for reader in readers:
                reader.forced = True
            new = Node("write", label, old.shape, old.dtype, (value, *indexes), (view, picks), base=old)
            new.after = tuple(map(weakref.ref, readers))
        old.let_go()
        self.node = new
        new.hold()
