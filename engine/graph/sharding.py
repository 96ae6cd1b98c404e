"""Where the result of an op on sharded tensors should lie.

Any PE can reach any address, so these rules decide what crosses the links, and never what is computed.
"""

from collections.abc import Sequence

from kprof.engine.core import symbolic
from kprof.engine.core.split import REPLICATED, Split
from kprof.engine.core.symbolic import Size
from kprof.engine.graph.node import Operand
from kprof.engine.graph.view import View, dense


def split_of(x: Operand) -> Split | None:
    """How a view's own axes are spread; `None` if it lies in one place, or if no one axis tells its shards apart."""
    split = x.node.split
    if split is None or split == REPLICATED:
        return split
    step = dense(x.node.shape).strides[split.axis]
    chunk, period = step * split.per, step * x.node.shape[split.axis]
    # Steps of whole periods stay in their shard.
    moving = [(at, n, by) for at, (n, by) in enumerate(zip(x.shape, x.view.strides, strict=True)) if n != 1]
    moving = [dim for dim in moving if _remainder(dim[2], period) != 0]
    if not moving:
        return None
    axis, length, stride = max(moving, key=lambda dim: symbolic.bounds(dim[2])[1])
    per, room = symbolic.divide(chunk, stride), symbolic.divide(period, stride)
    if not (isinstance(per, int) and isinstance(room, int) and 0 < per < symbolic.bounds(length)[1]):
        return None
    return Split(axis, per) if symbolic.bounds(length)[0] <= room else None


def inherited(sources: Sequence[Operand], rank: int) -> Split | None:
    """A result whose axes are the first `rank` of its sources' follows the first that is sharded along one."""
    splits = [split_of(source) for source in sources if source.node.split]
    sharded = next((split for split in splits if split and 0 <= split.axis < rank), None)
    return sharded or (REPLICATED if splits and set(splits) == {REPLICATED} else None)


def summed(sources: Sequence[Operand], rank: int) -> Split | None:
    """The split of an axis that a reduction or a product removes, if its result has no split of its own."""
    if inherited(sources, rank):
        return None
    splits = (split_of(source) for source in sources)
    return next((s for s in splits if s and s.axis >= rank and isinstance(sources[0].shape[s.axis], int)), None)


def by_shard(x: Operand, split: Split) -> Operand:
    """With a new first axis that counts the shards. The last shard may run past the end."""
    (shape, strides, offset), (axis, per) = x.view, split
    count = -(-symbolic.value(shape[axis]) // per)
    return Operand(
        x.node, View((count, *shape[:axis], per, *shape[axis + 1 :]), (strides[axis] * per, *strides), offset)
    )


def _remainder(size: Size, period: Size) -> Size:
    if isinstance(size, int) and isinstance(period, int):
        return size % period
    return size if symbolic.divide(size, period) is None else 0
