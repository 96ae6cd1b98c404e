"""From one item to another: along a track, and from a wait to what ended it."""

from typing import NamedTuple

from kprof.trace import schema
from kprof.trace.reader import Trace
from kprof.trace.spans import Kind
from kprof.trace.tracks import rows, tree
from kprof.trace.tracks.model import Item, Track
from kprof.trace.tracks.sheet import Sheet
from kprof.trace.tracks.window import Window

_FIRST_SPAN_PS = 1_000_000
_MOST_WINDOWS = 32
_AWAITED = {
    Kind.WAIT_READ: "dma",
    Kind.WAIT_WRITE: "dma",
    Kind.WAIT_GEMM: "gemm",
    Kind.WAIT_MATH: "vector",
    Kind.WAIT_COMPOSITE: "scheduler",
}


class Release(NamedTuple):
    track: Track
    item: Item
    time_ps: int
    sentence: str  # `Released when queue feed set ready = 5.`


def neighbour(trace: Trace, track: Track, origin: Item | int, direction: int) -> Item | int | None:
    """The item after an item or an instant (+1), or before it (-1).

    Gives `None` at the track's end. A search costs a bounded time: if it gives up, it gives the instant it reached.
    """
    edge_ps = origin.start_ps if isinstance(origin, Item) else origin
    after = origin[:2] if isinstance(origin, Item) else (origin, ())
    edge_ps += direction < 0
    span_ps, growth = _FIRST_SPAN_PS, 8
    for _ in range(_MOST_WINDOWS):
        if edge_ps > trace.time_ps if direction > 0 else edge_ps <= 0:
            return None
        start_ps, end_ps = sorted((edge_ps, edge_ps + direction * span_ps))
        lane = Sheet(trace, Window(start_ps, end_ps)).lane(track)
        if lane.rough:
            span_ps, growth = max(1, span_ps // 4), 1
            continue
        for at in range(*lane.starts.searchsorted([start_ps, end_ps]))[::direction]:
            item = lane.item(at)
            if item[:2] > after if direction > 0 else item[:2] < after:
                return item
        edge_ps, span_ps = edge_ps + direction * span_ps, span_ps * growth
    return max(0, min(edge_ps, trace.time_ps))


def release(trace: Trace, track: Track, wait: Item) -> Release | None:
    """The signal change that a queue or the host waited for, or the command that a greenlet did."""
    if track.kind == "pes":
        return _command_awaited(trace, track, wait)
    if track.kind == "host":
        change_id, earlier = trace.row(schema.HostSpan, wait.order[0]).released_by, None
    else:
        command = trace.row(schema.Command, wait.order[0])
        sql = "SELECT id FROM signal_changes WHERE signal_id = ? AND time_ps <= ? ORDER BY time_ps DESC, id DESC"
        change_id = command.released_by
        earlier = trace.scalar(f"{sql} LIMIT 1", command.signal_id, command.start_ps) if wait.ended else None
    if not (id := change_id or earlier):
        return None
    change = trace.row(schema.SignalChange, id)
    what = f"{trace.row(schema.Signal, change.signal_id).name} = {change.value}"
    how = "Released when" if change_id else "It did not block, since"
    if change.command_id and (setter := rows.command(trace, change.command_id)):
        queue = trace.row(schema.Queue, trace.row(schema.Command, change.command_id).queue_id)
        return Release(tree.of_queue(queue), setter, change.time_ps, f"{how} queue {queue.name} set {what}.")
    instant = Item(change.time_ps, (0,), change.time_ps, f"set {what}", "other")
    return Release(tree.HOST, instant, change.time_ps, f"{how} the host set {what}.")


def why_no_release(track: Track, wait: Item) -> str:
    if not wait.ended:
        return "Nothing has released this wait."
    if track.kind == "pes":
        return "No one command of this PE ended this wait."
    return "No change of a signal released this wait."


def _command_awaited(trace: Trace, track: Track, wait: Item) -> Release | None:
    if engine := _AWAITED.get(Kind(wait.order[3])):
        track = track._replace(name=engine, part=engine, seat=None)
        lane = Sheet(trace, Window(wait.end_ps - 1, wait.end_ps)).lane(track)
        for at in (lane.ends == wait.end_ps).nonzero()[0]:
            item = lane.item(int(at))
            if (item.kernel, item.program) == (wait.kernel, wait.program):
                return Release(track, item, item.end_ps, f"Released when {item.name} ended.")
    return None
