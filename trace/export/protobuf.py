"""Writing a timeline as Perfetto's own protobuf, a few thousand packets at a time.

A message is its encoded fields, one after another. So the `perfetto` package encodes each track and each
label once, and a packet is those known bytes with a time and their length. That is quicker than filling in
a message for each of a million packets.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import BinaryIO

from kprof.trace.export.model import Event, Flow, Instant, Label, Sample, Slice, Track

_FLUSH_EVENTS = 2048
_REMEMBERED_LABELS = 1 << 15  # then interning starts afresh, which bounds the memory here and in the reader
_SEQUENCE = 1  # a packet without one is dropped
_STATE_CLEARED, _NEEDS_STATE = 1, 2
# The keys of Trace.packet, TracePacket.timestamp and TracePacket.track_event.
_PACKET, _TIMESTAMP, _EVENT = b"\x0a", b"\x40", b"\x5a"

# Fourteen bits of a varint: where more follow, and where they are its last.
_MORE = [bytes((low | 128, high | 128)) for high in range(128) for low in range(128)]
_LAST = [bytes((low | 128, high) if high else (low,)) for high in range(128) for low in range(128)]


def write(events: Iterable[Event], file: BinaryIO) -> None:
    encoder, events = _Encoder(), iter(events)
    while batch := list(itertools.islice(events, _FLUSH_EVENTS)):
        file.write(encoder.encode(batch))


def _varint(number: int) -> bytes:
    encoded = b""
    while number >= 1 << 14:
        encoded += _MORE[number & 0x3FFF]
        number >>= 14
    return encoded + _LAST[number]


class _Encoder:
    def __init__(self) -> None:
        # Imported here, since checking a file's name or writing JSON has no use for these large protos.
        from perfetto.protos.perfetto.trace import perfetto_trace_pb2

        self._protos = perfetto_trace_pb2
        self._packets: list[bytes] = []
        self._tracks: dict[Track, bytes] = {}
        self._labels: dict[Label, bytes] = {}
        self._interned: dict[str, dict[str, int]] = defaultdict(dict)
        self._flow_ids = itertools.count(1)
        self._begin, self._end = self._event(type="TYPE_SLICE_BEGIN"), self._event(type="TYPE_SLICE_END")
        self._head = self._packet(sequence_flags=_NEEDS_STATE) + _TIMESTAMP

    def encode(self, events: list[Event]) -> bytes:
        self._packets = []
        if not 0 < len(self._labels) < _REMEMBERED_LABELS:
            self._labels.clear()
            self._interned.clear()
            self._declare(sequence_flags=_STATE_CLEARED | _NEEDS_STATE)
        add, tracks, labels = self._add, self._tracks, self._labels
        for event in events:
            if isinstance(event, Slice):
                # Perfetto sorts by time and keeps the file's order for ties, so this end comes before the
                # beginning of whatever follows on the track.
                track, label, start_ns, end_ns = event
                where = tracks.get(track) or self._track(track)
                add(start_ns, where + (labels.get(label) or self._label(label)) + self._begin)
                if end_ns is not None:
                    add(end_ns, where + self._end)
            elif isinstance(event, Sample):
                sample = self._event(type="TYPE_COUNTER", counter_value=event.value)
                add(event.time_ns, self._track(event.track) + sample)
            elif isinstance(event, Flow):
                ids = [next(self._flow_ids) for _ in event.effects]  # an id chains and does not fork
                self._add_instant(event.cause, flow_ids=ids)
                for id, effect in zip(ids, event.effects, strict=True):
                    self._add_instant(effect, terminating_flow_ids=[id])
            else:
                self._add_instant(event)
        return b"".join([_PACKET + _varint(len(packet)) + packet for packet in self._packets])

    def _event(self, **fields: object) -> bytes:
        return bytes(self._protos.TrackEvent(**fields).SerializeToString())

    def _packet(self, **fields: object) -> bytes:
        return bytes(self._protos.TracePacket(trusted_packet_sequence_id=_SEQUENCE, **fields).SerializeToString())

    def _declare(self, **fields: object) -> None:
        self._packets.append(self._packet(**fields))

    def _add(self, time_ns: int, event: bytes) -> None:
        # The event must be one field: Perfetto, unlike protobuf's own parsers, does not merge several.
        self._packets.append(b"".join((self._head, _varint(time_ns), _EVENT, _varint(len(event)), event)))

    def _add_instant(self, instant: Instant, **flows: list[int]) -> None:
        event = self._event(type="TYPE_INSTANT", **flows)
        self._add(instant.time_ns, self._track(instant.track) + self._label(instant.label) + event)

    def _track(self, track: Track) -> bytes:
        """The part of an event that puts it on a track, which is described when it is first used."""
        if track not in self._tracks:
            described: dict[str, object] = {"uuid": track.id, "name": track.name, "sibling_order_rank": track.rank}
            if track.parent:
                self._track(track.parent)
                described["parent_uuid"] = track.parent.id
            if track.unit:
                described["counter"] = {"unit": "UNIT_SIZE_BYTES" if track.unit == "bytes" else "UNIT_COUNT"}
            else:
                described["child_ordering"] = "EXPLICIT"
            self._declare(track_descriptor=described)
            self._tracks[track] = self._event(track_uuid=track.id)
        return self._tracks[track]

    def _label(self, label: Label) -> bytes:
        if label not in self._labels:
            event = self._protos.TrackEvent()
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
            self._labels[label] = event.SerializeToString()
        return self._labels[label]

    def _intern(self, table: str, text: str) -> int:
        known = self._interned[table]
        if text not in known:
            known[text] = len(known) + 1
            content = {"str": text.encode()} if table == "debug_annotation_string_values" else {"name": text}
            self._declare(sequence_flags=_NEEDS_STATE, interned_data={table: [{"iid": known[text], **content}]})
        return known[text]
