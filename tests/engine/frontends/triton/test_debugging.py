"""Printing and asserting in a kernel, and every op in a run without values."""

import numpy as np
import pytest

import kprof


def test_device_print_writes_a_line_for_each_lane(triton, tl, capsys):
    @triton.jit
    def kernel(x):
        values = tl.load(x + tl.arange(0, 2))
        tl.device_print("x", values)
        tl.device_print("bits: ", values[:, None], hex=True)
        print("both", tl.program_id(0), -1)
        print("done")

    kernel[(1,)](np.array([1.5, -2], np.float16))
    assert capsys.readouterr().out.splitlines() == [
        "pid (0, 0, 0) idx (0) x: 1.500000",
        "pid (0, 0, 0) idx (1) x: -2.000000",
        "pid (0, 0, 0) idx (0, 0) bits: 0x3e00",
        "pid (0, 0, 0) idx (1, 0) bits: 0xc000",
        "pid (0, 0, 0) idx () both: (operand 0) 0",
        "pid (0, 0, 0) idx () both: (operand 1) -1",
        "pid (0, 0, 0) done",
    ]


def test_static_print_speaks_once_for_a_variant(triton, tl, capsys):
    @triton.jit
    def kernel(N: tl.constexpr):
        tl.static_print("N is", N, tl.arange(0, N))

    for n in (2, 2, 4):
        kernel[(3,)](n)
    kprof.synchronize()
    assert capsys.readouterr().out == "N is 2 int32[2]\nN is 4 int32[4]\n"


def test_assertions_name_the_program_the_lane_and_the_line(triton, tl):
    @triton.jit
    def kernel(x, n, N: tl.constexpr):
        assert N < 8, "too wide"
        at = tl.program_id(0) * N + tl.arange(0, N)
        tl.device_assert(tl.load(x + at) > 0, "not positive", mask=at < n)
        assert n > 0

    x, first = np.array([1, 1, 1, 1, 1, 1, 0, 0]), kernel.fn.__code__.co_firstlineno
    kernel[(2,)](x, 6, 4)
    with pytest.raises(AssertionError, match=rf"program 1: lane 2 \(and 1 other lane\) .*:{first + 4}: not positive"):
        kernel[(2,)](x, 8, 4)
    with pytest.raises(AssertionError, match=rf"program 0: it fails the assertion at .*:{first + 5}"):
        kernel[(1,)](x, 0, 4)
    with pytest.raises(triton.CompilationError, match=rf":{first + 2}: .*too wide"):
        kernel[(1,)](x, 6, 8)


def test_ops_take_the_same_time_without_values(capture):
    def time_ps(values):
        with capture(values=values) as run:
            import triton
            import triton.language as tl
            from triton.language.extra import libdevice

            @triton.jit
            def plus(a, b):
                return a + b

            @triton.jit
            def kernel(pointer, out):
                x = tl.load(tl.make_block_ptr(pointer, (64, 64), (64, 1), (0, 0), (16, 16), (1, 0)))
                x += tl.dot(tl.softmax(x), libdevice.pow(x, 2).T)
                x = tl.sort(tl.cumsum(tl.flip(x), 1)) + tl.associative_scan(x, 0, plus) + tl.fma(x, x, 1)
                a, b = tl.split(tl.interleave(x, x).reshape(16, 16, 2))
                ranks = tl.argmax(a, 1)
                tl.device_assert(ranks >= 0)
                y = tl.reduce(b, 0, plus) + tl.randn(1, ranks) + tl.gather(tl.histogram(ranks, 16), ranks, 0)
                tl.store(out + tl.arange(0, 16), tl.atomic_add(pointer + tl.arange(0, 16), y))

            kernel[(2,)](kprof.Tensor(np.ones((64, 64), np.float32)), kprof.Tensor(np.ones(16, np.float32)))
        return run.trace.time_ps

    assert time_ps("none") == time_ps("whole")
