"""Writing a timeline as Chrome's trace event JSON.

That format has two levels: a group of tracks becomes a process, named by its path, and a track a thread.
"""

import itertools
import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import BinaryIO

from kprof.trace.export.model import Event, Flow, Instant, Label, Sample, Slice, Track

_FLUSH_RECORDS = 4096


def write(events: Iterable[Event], file: BinaryIO) -> None:
    records, separator = _Encoder().records(events), "\n"
    file.write(b'{"displayTimeUnit":"ns","traceEvents":[')
    while batch := list(itertools.islice(records, _FLUSH_RECORDS)):
        file.write((separator + ",\n".join(batch)).encode())
        separator = ",\n"
    file.write(b"\n]}\n")


class _Encoder:
    def __init__(self) -> None:
        self._places: dict[Track, str] = {}
        self._groups: set[Track] = set()
        self._names: list[str] = []  # the records that name processes and threads
        self._label = lru_cache(maxsize=1 << 15)(_label)

    def records(self, events: Iterable[Event]) -> Iterator[str]:
        flow_ids = itertools.count(1)
        for event in events:
            if isinstance(event, Slice):
                track, label, start_ns, end_ns = event
                phase = '"B"' if end_ns is None else f'"X","dur":{(end_ns - start_ns) / 1000}'
                yield f'{{"ph":{phase},"ts":{start_ns / 1000},{self._place(track)},{self._label(label)}}}'
            elif isinstance(event, Sample):
                what = _members(name=event.track.name, args={"value": event.value})
                yield f'{{"ph":"C","ts":{event.time_ns / 1000},{self._place(event.track)},{what}}}'
            elif isinstance(event, Flow):
                # Separate flow records bind to whichever slice is open at their time, and here several
                # begin and end at once. A `bind_id` on a slice of no length leaves no doubt.
                bound = f'"ph":"X","dur":0,"bind_id":"{next(flow_ids):#x}"'
                yield self._instant(event.cause, f'{bound},"flow_out":true')
                yield from (self._instant(effect, f'{bound},"flow_in":true') for effect in event.effects)
            else:
                yield self._instant(event, '"ph":"i","s":"t"')
        yield from self._names

    def _instant(self, instant: Instant, phase: str) -> str:
        return f'{{{phase},"ts":{instant.time_ns / 1000},{self._place(instant.track)},{self._label(instant.label)}}}'

    def _place(self, track: Track) -> str:
        if track not in self._places:
            group = track.parent or track
            self._places[track] = _members(pid=group.id, tid=track.id)
            if group not in self._groups:
                self._groups.add(group)
                self._name("process", _members(pid=group.id), _path(group), group.id)
            if not track.unit:
                self._name("thread", self._places[track], track.name, track.rank)
        return self._places[track]

    def _name(self, level: str, place: str, name: str, rank: int) -> None:
        for key, value in (("name", name), ("sort_index", rank)):
            self._names.append(f"{{{_members(ph='M', name=f'{level}_{key}', args={key: value})},{place}}}")


def _path(group: Track) -> str:
    """`Chip 0 / Cube 1 / PE 5`: the root is left out of its descendants' names."""
    return f"{_path(group.parent)} / {group.name}" if group.parent and group.parent.parent else group.name


def _label(label: Label) -> str:
    return _members(cat=label.category, name=label.name, args=dict(label.args))


def _members(**members: object) -> str:
    """A JSON object without its braces."""
    return _ENCODE(members)[1:-1]


_ENCODE = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
