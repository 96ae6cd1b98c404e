"""Writing a timeline as Perfetto's own protobuf, a few thousand packets at a time."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, BinaryIO

from kprof.trace.export.model import Event, Flow, Instant, Label, Sample, Slice, Track

_FLUSH_EVENTS = 2048
_REMEMBERED_LABELS = 1 << 15  # then interning starts afresh, which bounds the memory here and in the reader
_SEQUENCE = 1  # a packet without one is dropped
_STATE_CLEARED, _NEEDS_STATE = 1, 2


def write(events: Iterable[Event], file: BinaryIO) -> None:
    encoder, events = _Encoder(), iter(events)
    while batch := list(itertools.islice(events, _FLUSH_EVENTS)):
        file.write(encoder.encode(batch))


class _Encoder:
    """Joined encodings parse as one merged message. So tracks and labels are each encoded once, and a packet
    is a time plus two known byte strings, which is several times as fast as setting its fields."""

    def __init__(self) -> None:
        # Imported here, since checking a file's name or writing JSON has no use for these large protos.
        from perfetto.protos.perfetto.trace import perfetto_trace_pb2

        self._protos = perfetto_trace_pb2
        self._packets: Any = None
        self._tracks: dict[Track, bytes] = {}
        self._labels: dict[Label, bytes] = {}
        self._interned: dict[str, dict[str, int]] = defaultdict(dict)
        self._flow_ids = itertools.count(1)
        kinds = self._protos.TrackEvent
        self._begin, self._end, self._instant, self._counter = (
            self._fragment(type=kind)
            for kind in (kinds.TYPE_SLICE_BEGIN, kinds.TYPE_SLICE_END, kinds.TYPE_INSTANT, kinds.TYPE_COUNTER)
        )

    def encode(self, events: list[Event]) -> bytes:
        trace = self._protos.Trace()
        self._packets = trace.packet
        if not 0 < len(self._labels) < _REMEMBERED_LABELS:
            self._labels.clear()
            self._interned.clear()
            self._packets.add(trusted_packet_sequence_id=_SEQUENCE, sequence_flags=_STATE_CLEARED | _NEEDS_STATE)
        add, tracks, labels = self._add, self._tracks, self._labels
        for event in events:
            if isinstance(event, Slice):
                track, label, start_ns, end_ns = event
                where = tracks.get(track) or self._track(track)
                add(start_ns, where + (labels.get(label) or self._label(label)) + self._begin)
                if end_ns is not None:
                    add(end_ns, where + self._end)
            elif isinstance(event, Sample):
                add(event.time_ns, self._track(event.track) + self._counter).track_event.counter_value = event.value
            elif isinstance(event, Flow):
                self._add_flow(event)
            else:
                self._add_instant(event)
        return bytes(trace.SerializeToString())

    def _add(self, time_ns: int, encoded: bytes) -> Any:
        packet = self._packets.add()
        packet.MergeFromString(encoded)
        packet.timestamp = time_ns
        return packet

    def _add_instant(self, instant: Instant) -> Any:
        return self._add(instant.time_ns, self._track(instant.track) + self._label(instant.label) + self._instant)

    def _add_flow(self, flow: Flow) -> None:
        ids = [next(self._flow_ids) for _ in flow.effects]  # an id chains and does not fork: one for each arrow
        self._add_instant(flow.cause).track_event.flow_ids.extend(ids)
        for id, effect in zip(ids, flow.effects, strict=True):
            self._add_instant(effect).track_event.terminating_flow_ids.append(id)

    def _fragment(self, **fields: object) -> bytes:
        return bytes(self._protos.TracePacket(track_event=fields).SerializeToString())

    def _track(self, track: Track) -> bytes:
        """The part of a packet that puts it on a track, which is described when it is first used."""
        if track not in self._tracks:
            if track.parent:
                self._track(track.parent)
            described = self._packets.add(trusted_packet_sequence_id=_SEQUENCE).track_descriptor
            described.uuid, described.name, described.sibling_order_rank = track.id, track.name, track.rank
            if track.parent:
                described.parent_uuid = track.parent.id
            if track.unit:
                described.counter.unit = getattr(
                    described.counter, "UNIT_SIZE_BYTES" if track.unit == "bytes" else "UNIT_COUNT"
                )
            else:
                described.child_ordering = described.EXPLICIT
            common = self._protos.TracePacket(trusted_packet_sequence_id=_SEQUENCE, sequence_flags=_NEEDS_STATE)
            common.track_event.track_uuid = track.id
            self._tracks[track] = common.SerializeToString()
        return self._tracks[track]

    def _label(self, label: Label) -> bytes:
        if label not in self._labels:
            packet = self._protos.TracePacket()
            event = packet.track_event
            event.name_iid = self._intern("event_names", label.name)
            event.category_iids.append(self._intern("event_categories", label.category))
            for key, value in label.args:
                argument = event.debug_annotations.add()
                argument.name_iid = self._intern("debug_annotation_names", key)
                if isinstance(value, str):
                    argument.string_value_iid = self._intern("debug_annotation_string_values", value)
                elif isinstance(value, bool):
                    argument.bool_value = value
                else:
                    argument.int_value = value
            self._labels[label] = packet.SerializeToString()
        return self._labels[label]

    def _intern(self, table: str, text: str) -> int:
        known = self._interned[table]
        if text not in known:
            known[text] = len(known) + 1
            packet = self._packets.add(trusted_packet_sequence_id=_SEQUENCE, sequence_flags=_NEEDS_STATE)
            content = {"str": text.encode()} if table == "debug_annotation_string_values" else {"name": text}
            getattr(packet.interned_data, table).add(iid=known[text], **content)
        return known[text]
