import numpy as np
import pytest

import kprof
from kprof import Queue, Signal, Tensor, host

ffs = host.extern("ffs", "i32", ["i32"])
memcpy = host.extern("memcpy", "ptr", ["ptr", "ptr", "u64"])


@host.function
def add_lowest_bits(out, words):
    for i in host.loop(words.size):
        out[i] = ffs(words[i]) + host.variable("bias")


def test_a_batch_calls_c_by_symbol_and_stores_the_result(capture):
    with capture():
        source, target = Tensor(np.arange(4, dtype=np.int32)) + 1, Tensor(np.zeros(4, np.int32))
        Queue("compute").call(memcpy, target, source[2:], 8).call(ffs.into, target[3:], 64).submit()
        kprof.synchronize()
        assert target.tolist() == [3, 4, 0, 7]


def test_a_call_runs_in_its_place_among_the_queues(capture):
    with capture():
        source = Tensor(np.array([1, 8, 32], np.int32))
        words, out, ready = Tensor(np.zeros(3, np.int32)), Tensor.empty(3, "i32"), Signal("ready")
        Queue("compute").wait(ready, 1).call(add_lowest_bits, out, words, bias=10).submit()
        Queue("copy").copy(words, source).signal(ready, 1).submit()
        kprof.synchronize()
        assert (out * 2).tolist() == [22, 28, 32]


def test_a_struct_points_into_a_tensor(capture):
    span = host.struct(12, length=(0, "u32"), data=(4, "ptr"))

    @host.function
    def fill(target):
        for i in host.loop(target["length"]):
            host.pointer(target["data"], "f32")[i] = i + 1

    with capture():
        data = Tensor(np.zeros(4, np.float32))
        Queue("compute").call(host.function(lambda data: fill(span(length=2, data=data[1:]))), data).submit()
        kprof.synchronize()
        assert data.tolist() == [0, 1, 2, 0]


def test_an_access_beyond_a_tensor_is_a_finding(capture):
    with capture() as run:
        out, words = Tensor.empty(2, "i32"), Tensor(np.ones(3, np.int32))
        with pytest.raises(kprof.OutOfBounds, match="index 2 is out of bounds for argument 'out'"):
            Queue("compute").call(add_lowest_bits, out, words, bias=0).submit()
            kprof.synchronize()
    assert [finding.kind for finding in run.trace.findings] == ["out-of-bounds"]
