import gc
import sys
import threading
import weakref

import numpy as np
import pytest

from kprof import host
from kprof.engine.core.dtypes import F32, I32, I64
from kprof.engine.host.program import lay_out
from kprof.engine.host.render import render
from kprof.engine.native import toolchain

strlen = host.extern("strlen", "u64", ["ptr"])


def chain(depth):
    function = host.function(lambda data: data[0])
    for _ in range(depth):
        function = host.function(lambda data, inner=function: inner(data) + 1)
    return function


def summer():
    @host.function
    def total(data):
        so_far = host.scratch(data.dtype)
        for i in host.loop(data.size):
            so_far[0] += data[i]
        return so_far[0]

    return total


def test_calls_go_deeper_than_pythons_stack(run):
    limit = sys.getrecursionlimit()
    deep = chain(250)
    sys.setrecursionlimit(200)  # building a chain longer than the usual limit would take seconds
    try:
        assert run(deep, np.array([5])) == 255
    finally:
        sys.setrecursionlimit(limit)


def test_a_chain_of_over_a_thousand_is_traced_and_interpreted():
    assert chain(1100).link([np.array([5])], "interpreted")() == 1105


def test_recursion_is_refused_and_leaves_tracing_usable():
    @host.function
    def even(n):
        return odd(n - 1)

    @host.function
    def odd(n):
        return even(n - 1)

    for _ in range(2):
        with pytest.raises(host.HostError, match=r"cannot be recursive \(even -> odd -> even\)"):
            even(4)
    assert chain(2).link([np.array([1])], "interpreted")() == 3


def test_addresses_of_arguments_views_and_scratch(run):
    @host.function
    def address(view):
        return view.address

    @host.function
    def addresses(out, data, start):
        own = host.scratch("i16", 4)
        host.pointer(own[2:].address, "i16")[1] = -9
        out[0], out[1], out[2], out[3] = data.address, data[3:].address, address(data[1:][start:]), own[3]

    out, data = np.zeros(4, np.int64), np.zeros(8, np.float32)
    run(addresses, out, data, 4)
    assert out.tolist() == [data.ctypes.data, data[3:].ctypes.data, data[5:].ctypes.data, -9]


def test_a_callee_and_an_extern_see_what_was_just_written(run):
    @host.function
    def peek(address):
        return host.pointer(address, "u8")[1]

    @host.function
    def write_then_call(text):
        text[1] = 77
        seen = peek(text.address)
        text[2] = 0
        return seen.astype("u64") * 10 + strlen(text)

    assert run(write_then_call, np.array([1, 1, 1, 1, 0], np.uint8)) == 772


def test_arguments_keep_their_slots_in_any_order_of_use(run):
    @host.function
    def inner(unused, scale, out, data):
        out[0] = data[0] * scale

    @host.function
    def outer(a, unused, b, scale, also_unused):
        inner(scale, b[0], a[1:], b[1:])
        inner(unused, scale, a, b)

    a = np.zeros(2)
    run(outer, a, np.zeros(0, np.float16), np.array([3, 5], np.int8), 0.5, True)
    assert a.tolist() == [1.5, 15]


def test_variables_are_bound_by_name_at_each_run(mode):
    @host.function
    def inner():
        return host.variable("b", "u8") + 1

    linked = host.function(lambda: host.variable("a", "f32") * inner()).link([], mode)
    assert [linked(a=1.5, b=3), linked(b=255, a=2), linked(a=np.float32(2), b=np.int64(4))] == [6, 0, 10]
    for variables, message in [
        ({"a": 1}, "the variable 'b', which is not bound"),
        ({"a": 1, "b": 1, "c": 1}, "reads no variable 'c'; it reads 'a', 'b'"),
        ({"a": 1, "b": 256}, "the variable 'b' is 256, which does not fit u8"),
        ({"a": 1e39, "b": 1}, "the variable 'a' is 1e.39, which does not fit f32"),
        ({"a": 1, "b": 1.5}, "the variable 'b' is the float 1.5, but is used as u8"),
        ({"a": "1", "b": 1}, "the variable 'a' must be a number, not str"),
    ]:
        with pytest.raises(host.HostError, match=message):
            linked(**variables)


def test_an_untyped_variable_takes_its_type_where_it_is_used(mode):
    @host.function
    def add(data, amount):
        return data[0] + amount

    @host.function
    def uses(small, floats):
        n = host.variable("n")
        floats[n - 100] = host.variable("x")
        return add(small, n)

    floats = np.zeros(1, np.float32)
    linked = uses.link([np.array([100], np.int8), floats], mode)
    assert (linked(n=100, x=0.1), floats[0]) == (200 - 256, np.float32(0.1))
    with pytest.raises(host.HostError, match="'n' is 128, which does not fit i8"):
        linked(n=128, x=0)


def test_loops_conditions_and_early_returns(run):
    @host.function
    def first_pair(data, wanted):
        for i in host.loop(data.size):
            for j in host.loop(i):
                with host.when(data[i] + data[j] == wanted):
                    host.return_(10 * j + i)
        return -1

    data = np.array([1, 2, 4, 8])
    assert [run(first_pair, data, wanted) for wanted in (3, 10, 16)] == [1, 13, -1]
    assert run(first_pair, data[:0], 0) == -1


def test_the_result_holds_every_return(run):
    @host.function
    def half(x):
        with host.when(x < 0):
            host.return_(0)
        host.return_(x.astype("f32") / 2)

    assert half.trace([0]).result is F32
    assert [repr(run(half, x)) for x in (-4, 3)] == ["0.0", "1.5"]


def test_one_function_on_different_buffers_or_defined_twice_is_one_function(cc, monkeypatch):
    builds, build = [], toolchain.build
    monkeypatch.setattr(toolchain, "build", lambda *args: builds.append(args) or build(*args))

    def caller(first, second):
        return host.function(lambda a, b: first(a) * 7919 + second(b) + first(a[1:]))

    one, other = caller(summer(), summer()), caller(*[summer()] * 2)
    assert one.trace([I64, I64]) is one.trace([I64, I64])
    assert one.trace([I64, I64]).fingerprint == other.trace([I64, I64]).fingerprint
    assert one.trace([I64, I64]).fingerprint != one.trace([I64, I32]).fingerprint
    assert render(lay_out(one.trace([I64, I64]))).count("static int64_t f_") == 2
    assert [one(np.arange(3), np.arange(5)), other(np.arange(4), np.arange(2))] == [3 * 7919 + 13, 6 * 7919 + 7]
    assert len(builds) == 1


def test_functions_that_differ_in_anything_have_different_fingerprints():
    bodies = [
        lambda a, b: a[0] - b[0],
        lambda a, b: b[0] - a[0],
        lambda a, b: a[0] * 0.0,
        lambda a, b: a[0] * -0.0,
        lambda a, b: host.variable("n"),
        lambda a, b: host.variable("m"),
        lambda a, b: host.extern("abs", "i32", ["i32"])(1),
        lambda a, b: host.extern("ffs", "i32", ["i32"])(1),
        lambda a, b: chain(1)(a),
        lambda a, b: chain(2)(a),
    ]
    assert len({host.function(body).trace([F32, F32]).fingerprint for body in bodies}) == len(bodies)


def test_scratch_is_a_functions_own_and_starts_as_zeros_in_each_call(mode):
    @host.function
    def inner(out):
        own = host.scratch("i64", 2)
        own[0] += 1
        out[0] += own[0]
        return own.address

    @host.function
    def outer(out):
        first, second = host.scratch("i64", 2), host.scratch("i64", 2)
        first[0] += 100
        inner(second)
        out[0], out[1], out[2] = inner(second), first.address, second.address
        return first[0] + second[0]

    outs = np.zeros((2, 3), np.int64)
    links = [outer.link([out], mode) for out in outs]
    assert [links[0](), links[0](), links[1]()] == [102] * 3
    assert np.diff(np.sort(outs, axis=None)).min() >= 16


def test_threads_can_share_a_link(mode):
    @host.function
    def count():
        so_far = host.scratch("i64")
        for _ in host.loop(host.variable("n")):
            so_far[0] += strlen(host.scratch("u8")).astype("i64") + 1
        return so_far[0]

    linked, seen = count.link([], mode), {}
    threads = [
        threading.Thread(target=lambda n=n: seen.update({n: {linked(n=n) for _ in range(20)}})) for n in (200, 300)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == {200: {200}, 300: {300}}


def test_a_link_holds_its_arguments_and_no_cache_does(mode):
    data = np.arange(4)
    alive, linked = weakref.ref(data), summer().link([data], mode)
    del data
    gc.collect()
    assert alive() is not None and linked() == 6
    del linked
    assert alive() is None


def test_a_trace_knows_what_it_reads_and_writes():
    @host.function
    def move(source, target):
        target[0] = source[0] + host.variable("bias")

    @host.function
    def outer(read, written, sized, escaped, number, passed_to_c):
        move(read[1:], written.view("u8"))
        strlen(passed_to_c)
        return escaped.address + sized.size + number

    traced = outer.trace([I64, I64, I64, I64, 3, I64])
    assert (traced.reads, traced.writes, traced.variables) == ({0, 3, 5}, {1, 3, 5}, {"bias"})
