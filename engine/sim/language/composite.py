"""A whole GEMM as one command, which the PE's scheduler tiles and pipelines."""

import itertools

from kprof.engine.core import ops
from kprof.engine.core.dtypes import U8, DType
from kprof.engine.sim.language import checker
from kprof.engine.sim.language.pointer import Ref
from kprof.engine.sim.language.tile import Tile, checked
from kprof.engine.sim.port import Completion, Port
from kprof.engine.sim.scratchpad import Slot

_LARGEST_BLOCK = 128


def gemm(port: Port, a: Tile | Ref, b: Tile | Ref, out: Ref, carried: DType, values: bool) -> Completion:
    """Issue `out = a @ b`. Tiles that are refs are read block by block; tiles are used where they are."""
    (m, k), n, checks = a.shape, b.shape[1], port.checks
    side = _LARGEST_BLOCK
    while side > 8 and _workspace_bytes(a, b, carried, side) > port.free_bytes // 2:
        side //= 2
    size_bytes = _workspace_bytes(a, b, carried, side)
    workspace = port.reserve(size_bytes, (size_bytes,), U8)

    def body(scheduler: Port) -> None:
        def stage() -> Slot:
            """It only carries times. The space is the workspace's, which this body keeps alive."""
            return Slot(0, (), workspace.dtype, 0)

        def fetch(operand: Tile | Ref, rows: range, columns: range) -> tuple[Slot, Tile]:
            if isinstance(operand, Tile):
                part = operand._viewed((len(rows), len(columns)), lambda lanes: lanes[_slice(rows), _slice(columns)])
                return operand._slot, part
            block, slot = operand.block(rows, columns), stage()
            block.move(scheduler, False, slot)
            marks = None if checks is None else checker.loaded(scheduler, checks, block)
            return slot, Tile(
                scheduler, slot, block.shape, block.dtype, block.memory().copy() if values else None, marks
            )

        def write(slot: Slot, block: Ref, total: Tile) -> None:
            block.move(scheduler, True, slot)
            data = None if total._data is None else total._data.astype(out.dtype.dtype)
            if checks is not None:
                checker.storing(scheduler, checks, block, data, total._marks)
            if values:
                block.memory()[...] = data
                scheduler.changed(block.mapping)

        # A block's write is issued after the next block's first reads, so that those overlap its last GEMM.
        unwritten: list[tuple[Slot, Ref, Tile]] = []
        for rows, columns in itertools.product(_blocks(m, side), _blocks(n, side)):
            result, total = stage(), None
            for depth in _blocks(k, side):
                (left, x), (right, y) = fetch(a, rows, depth), fetch(b, depth, columns)
                if unwritten:
                    write(*unwritten.pop())
                scheduler.gemm((left, right, result), result, 1, len(rows), len(depth), len(columns), a.dtype.itemsize)
                data = None if x._data is None or y._data is None else ops.matmul(x._data, y._data, carried)
                data = data if data is None or total is None else total._data + data
                made = Tile(scheduler, result, (len(rows), len(columns)), carried, data)
                total = made if checks is None else checked(made, "dot", (x, y, total))
            assert total is not None
            unwritten.append((result, out.block(rows, columns), total))
        write(*unwritten.pop())

    return port.composite("gemm", m, k, n, body)


def _workspace_bytes(a: Tile | Ref, b: Tile | Ref, carried: DType, side: int) -> int:
    """Two blocks of the result, and two of each operand that has to be read."""
    m, k, n = (min(side, length) for length in (*a.shape, b.shape[1]))
    read = m * k * isinstance(a, Ref) + k * n * isinstance(b, Ref)
    return 2 * (read * a.dtype.itemsize + m * n * carried.itemsize)


def _blocks(length: int, side: int) -> list[range]:
    return [range(start, min(start + side, length)) for start in range(0, length, side)]


def _slice(part: range) -> slice:
    return slice(part.start, part.stop)
