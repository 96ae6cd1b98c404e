"""A storage is what a tensor and its views share. A write gives it a new version."""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

from kprof.engine.core.split import REPLICATED, Split
from kprof.engine.graph import build
from kprof.engine.graph.node import Node, Operand, next_serial, pending_readers
from kprof.engine.graph.view import View


class Watch:
    """The storages that were made or written since some moment."""

    def __init__(self) -> None:
        self.since = next_serial()
        self.touched: list[weakref.ref[Storage]] = []

    def alive(self, new: bool) -> "list[Storage]":
        found = (storage for reference in self.touched if (storage := reference()) is not None)
        return [storage for storage in dict.fromkeys(found) if (storage.serial > self.since) == new]


_watch: ContextVar[Watch | None] = ContextVar("kprof_watch", default=None)


@contextlib.contextmanager
def watching(watch: Watch) -> Iterator[None]:
    """Inside, older storages are only reached through their memory, so that a replay can find them there."""
    token = _watch.set(watch)
    try:
        yield
    finally:
        _watch.reset(token)


class Storage:
    __slots__ = ("__weakref__", "is_mapped", "node", "serial")

    node: Node

    def __init__(self, node: Node) -> None:
        self.serial, self.is_mapped = node.serial, False
        self._hold(node)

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
        self,
        label: str,
        view: View,
        value: Operand,
        indexes: Sequence[Operand] = (),
        picks: build.Picks = (),
        reduction: str = "",
    ) -> None:
        """Set the elements of a view, moved by indexes as in a gather. All have the view's shape.

        With a reduction each is combined with what is there, as often as the indexes name it.
        """
        old = self.node
        if 0 in view.shape:
            return
        if self._is_unplaced and not indexes and not reduction and view == old.whole.view:
            # Nothing has its address yet, so the new value can simply take its place, and still be fused.
            new = build.cast(value, old.dtype, label).node
            new.name = old.name
        else:
            readers = pending_readers(old)
            for reader in readers:
                reader.forced = True
            new = Node("write", label, old.shape, old.dtype, (value, *indexes), (view, picks, reduction), base=old)
            new.after = tuple(map(weakref.ref, readers))
        new.split = old.split
        old.let_go()
        self._hold(new)

    def spread(self, view: View, split: Split | None) -> Operand:
        """A copy of a view that lies as `split` says. What is yet to be uploaded or filled goes straight there."""
        node = self.node
        is_first = self._is_unplaced and view.is_contiguous and view.size == node.whole.view.size
        if is_first and node.kind in ("host", "empty"):
            made = Node(node.kind, node.label, view.shape, node.dtype, data=node.data).whole
        elif is_first and node.kind == "cast" and node.label == "fill" and view == node.whole.view:
            made = build.cast(node.sources[0], node.dtype, "fill")
        else:
            sharded = node.split not in (None, REPLICATED)
            labels = ("broadcast", "all_gather") if split == REPLICATED else ("shard", "reshard")
            made = build.cast(Operand(node, view), node.dtype, labels[sharded] if split else "copy")
        made.node.name, made.node.split, made.node.forced = node.name, split, bool(made.node.sources)
        return made

    def free(self) -> None:
        """Let go of its memory. Any later use is an error."""
        old = self.node
        old.let_go()
        self.node = Node("freed", "", old.shape, old.dtype)
        self.node.name = old.name

    @property
    def _is_unplaced(self) -> bool:
        watch = _watch.get()
        return self.node.kind not in ("done", "write", "freed") and (watch is None or self.serial > watch.since)

    def _hold(self, node: Node) -> None:
        self.node, node.storage = node, weakref.ref(self)
        node.hold()
        if watch := _watch.get():
            watch.touched.append(node.storage)
