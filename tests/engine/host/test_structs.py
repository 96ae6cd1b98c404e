import ctypes
import struct

import numpy as np
import pytest

from kprof import host
from kprof.engine.core.dtypes import I32, I64

memcpy = host.extern("memcpy", None, ["ptr", "ptr", "u64"])
Link = host.struct(17, tag=(0, "u8"), data=(1, "ptr"), next=(9, "ptr"))


def test_fields_of_every_width_lie_at_their_offsets_aligned_or_not(run):
    layout = host.struct(30, d=(7, "u64"), a=(0, "i8"), b=(1, "u16"), c=(3, "i32"), e=(17, "f64"), f=(25, "u32"))

    @host.function
    def build(out, x):
        memcpy(out, layout(a=-2, b=x + 1, c=x * -3, d=2**64 - 5, e=x / 4), 30)

    out = np.full(30, 255, np.uint8)
    run(build, out, 1000)
    assert out.tobytes() == struct.pack("=bHiQ2xdIx", -2, 1001, -3000, 2**64 - 5, 250.0, 0)


def test_pointers_into_structs_and_buffers_are_patched_for_each_link(mode):
    @host.function
    def chain(data):
        inner = Link(tag=7, data=data[3:])
        return Link(data=data, next=inner.bytes[1:]).address

    assert [op.kind for op in chain.trace([I32]).ops].count("store") == 0  # nothing is left to compute in a run
    buffers = [np.arange(4, dtype=np.int32) + start for start in (0, 10)]
    links = [chain.link([buffer], mode) for buffer in buffers]
    for buffer, address in zip(buffers, [linked() for linked in links], strict=True):
        _, data, inner_data = struct.unpack("=BQQ", ctypes.string_at(address, 17))
        assert data == buffer.ctypes.data
        assert struct.unpack("=BQQ", ctypes.string_at(inner_data - 1, 17)) == (7, buffer[3:].ctypes.data, 0)


def test_a_callees_struct_points_at_the_argument_of_each_call(run):
    @host.function
    def follow(link):
        link["tag"] += 1
        return host.pointer(link["data"], "i64")[0] * link["tag"]

    @host.function
    def second(data):
        return follow(Link(tag=1, data=data[1:]))

    @host.function
    def both(a, b, start):
        return second(a) + second(b) + follow(Link(data=b[start:]))

    assert run(both, np.array([1, 20]), np.array([3, 400, 5000]), 2) == 40 + 800 + 5000
    assert both.trace([I64, I64, 0]).writes == {0, 1}


def test_structs_can_point_at_each_other_and_start_afresh_in_each_run(mode):
    @host.function
    def ring():
        a = Link(tag=1)
        b = Link(tag=2, next=a)
        a["next"], a["data"] = b, b.address_of("tag")
        host.pointer(a["data"], "u8")[0] += 10
        return host.where((a["next"] == b.address) & (b["next"] == a.address), b["tag"], 0)

    linked = ring.link([], mode)
    assert [linked(), linked()] == [12, 12]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: host.struct(8, b=(3, "u8"), a=(0, "u32")), r"'a' \(bytes 0 to 3\) and 'b' \(bytes 3 to 3\) overlap"),
        (lambda: host.struct(8, p=(1, "ptr")), r"'p' \(bytes 1 to 8\) ends beyond the struct's 8 bytes"),
        (lambda: host.struct(8, a=(-1, "u8")), "the offset of 'a' must be a constant from 0"),
        (lambda: host.struct(0), "a struct's size must be a constant from 1"),
        (lambda: host.struct(8, a="u8"), r"must be \(offset, type\)"),
        (lambda: Link(tag=256), r"the field 'tag' is 256, which does not fit u8 \(0 to 255\)"),
        (lambda: Link(tag=0.5), "the field 'tag' is the float 0.5"),
        (lambda: Link(tag=Link()), "the field 'tag' must be a number, not Struct"),
        (lambda: Link(tab=1), "no field 'tab'; it has 'tag', 'data', 'next'"),
    ],
)
def test_a_wrong_struct_names_the_cause(mistake, message):
    with pytest.raises(host.HostError, match=message):
        host.function(mistake).trace([])
