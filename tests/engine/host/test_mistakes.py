import numpy as np
import pytest

import kprof
from kprof import host
from kprof.engine.core.dtypes import I64


@host.function
def access(data, which, i, j):
    places = [data, data[1:3], data.view("i16"), host.scratch("i32", 4), host.pointer(data.address, "i32", 3)]
    places.append(host.struct(6)().bytes)
    for number, place in enumerate(places):
        with host.when(which == number):
            place[i] = 1
    return data[i:j].size + data[j]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((0, 4, 0), "index 4 is out of bounds for argument 'data' of access, of length 4"),
        ((0, -1, 0), "index -1 is out of bounds"),
        ((0, 2**62, 0), f"index {2**62} is out of bounds"),
        ((1, 2, 0), "index 2 is out of bounds for a view of argument 'data' of access, of length 2"),
        ((2, 8, 0), "index 8 .* of length 8"),
        ((3, 4, 0), "index 4 is out of bounds for scratch storage, of length 4"),
        ((4, 3, 0), "index 3 is out of bounds for a pointer's memory, of length 3"),
        ((5, 6, 0), "index 6 is out of bounds for a struct, of length 6"),
        ((9, 1, 5), "1:5 is out of bounds .* of length 4"),
        ((9, 3, 2), "3:2 is out of bounds"),
        ((9, -1, 2), "-1:2 is out of bounds"),
        ((9, 4, 4), "index 4 is out of bounds"),
    ],
)
def test_an_access_out_of_bounds_is_refused_before_it_happens(run, args, message):
    memory = np.zeros(12, np.int32)
    with pytest.raises(kprof.OutOfBounds, match=message):
        run(access, memory[4:8], *args)
    assert not memory.any()


def test_a_fault_names_its_own_line_when_functions_share_their_code(mode, this_line):
    line = this_line()
    first = host.function(lambda data, i: data[i])
    second = host.function(lambda data, i: data[i])
    outer = host.function(lambda data: first(data, 0) + second(data, host.variable("i", "i64")))
    linked = outer.link([np.array([2, 3])], mode)
    with pytest.raises(kprof.OutOfBounds, match=rf"at test_mistakes.py:{line + 2}, called from .*:{line + 3}$") as info:
        linked(i=2)
    assert info.value.sources == ((__file__, line + 2), (__file__, line + 3))
    assert linked(i=1) == 5


def python_if(data):
    if data[0]:
        data[1] = 0


def python_return(data):
    with host.when(data[0]):
        return
    data[1] = 0


def python_continue(data):
    for i in host.loop(2):
        with host.when(data[i]):
            continue
        data[i] = 1


def python_break(data):
    for _ in host.loop(2):
        break


def flag_set_under_a_condition(data):
    found = 0
    with host.when(data[0]):
        found = 1
    data[1] = found


def running_total(data):
    total = 0
    for i in host.loop(2):
        total += data[i]
        data[i] = total


def value_after_its_block(data):
    with host.when(data[0]):
        value = data[1]
    data[0] = value


def view_after_its_block(data):
    with host.when(data[0]):
        part = data[0:100]
    part[50] = 0


def some_paths_return(data):
    with host.when(data[0]):
        host.return_(1)


def float_stored(data):
    data[0] = data[1] / 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (python_if, "use `with host.when"),
        (python_return, "Python's `return` would leave host.when"),
        (python_continue, "Python's `continue` would leave host.when"),
        (python_break, "Python left this block early"),
        (flag_set_under_a_condition, "the Python variable 'found' would change once"),
        (running_total, "the Python variable 'total' would change once"),
        (value_after_its_block, r"made in the block at test_mistakes.py:\d+, which has ended"),
        (view_after_its_block, "which has ended"),
        (some_paths_return, "returns a value on some paths and none on others"),
        (float_stored, "is f64, but is used as i64; cast it"),
        (lambda data: range(data[0]), "use `host.loop`"),
        (lambda data: list(data), r"host.loop\(view.size\)"),
        (lambda data: data, "returns must be a number, not View"),
        (lambda data: data[0.5], "an index is the float 0.5"),
        (lambda data: data[::2], "no step"),
        (lambda data: data[0] + "1", "must be a number, not str"),
        (lambda data: data[0] + 2**63, "does not fit i64"),
        (lambda data: data[0] + data[1].astype("u64"), "both u64 and a signed type"),
        (lambda data: data[0] < data[1].astype("u64"), "both u64 and a signed type"),
        (lambda data: data[0] ** 2, "no pow"),
        (lambda data: data[0] / 2 & 1, "not defined for f64"),
        (lambda data: host.scratch("i8", data[0]), "must be a constant"),
        (lambda data: host.pointer(data[0], "i8").size, "a raw pointer has no size"),
        (lambda data: host.function(lambda: data[0])(), "pass it as an argument"),
        (lambda data: host.function(lambda x: x)(x=1), "by position"),
        (lambda data, more: 0, "was given 1 arguments: missing a required argument: 'more'"),
    ],
)
def test_a_mistake_is_explained_at_a_line_of_the_users(body, message):
    with pytest.raises(host.HostError, match=rf"^at test_mistakes.py:\d+: .*{message}"):
        host.function(body).trace([I64])


def test_python_may_reuse_names_and_jump_within_a_block():
    @host.function
    def fine(data):
        x = data[0]
        with host.when(x > 0):
            x = x + 1
            for k in range(3):
                if k == 1:
                    break
                data[k] = x
        for i in host.loop(2):
            x = data[i]
            data[i] = x + sum(k for k in range(3))
        return sum(data[k] for k in range(2))

    assert fine.link([np.array([1, 10])], "interpreted")() == 5 + 13


@pytest.mark.parametrize(
    ("arg", "message"),
    [
        (np.arange(4)[::2], "argument 'data' of .* is not contiguous"),
        (np.frombuffer(bytes(8), np.int64), "is read-only, but the function stores to it"),
        (np.zeros(1, np.dtype("i4").newbyteorder()), "cannot take an array of [<>]i4"),
        (np.zeros(1, object), "cannot take an array of object"),
        (np.zeros(1, np.float16), "cannot compute with f16"),
        ([1], "must be a NumPy array or a number, not list"),
    ],
)
def test_a_wrong_argument_names_the_cause(arg, message):
    @host.function
    def clear(data):
        data[0] = 0

    with pytest.raises(host.HostError, match=message):
        clear(arg)


def test_tracing_calls_outside_a_host_function_and_unknown_modes_are_refused():
    with pytest.raises(host.HostError, match=r"only works inside a @host\.function"):
        host.scratch("i8")
    with pytest.raises(host.HostError, match="mode must be"):
        host.function(lambda: 0).link([], "c")
