"""Bad programs, written as a user would write them. The line marked `# here` is the one to be named."""

import dataclasses
import inspect
import math

import numpy as np
import pytest

from kprof import Tensor, ir
from kprof.engine.ir import verifier

BAD = []


def refused(words, **limits):
    return lambda write: BAD.append(pytest.param(write, words, limits, id=write.__name__))


@refused(r"op %\d+ \(store\) .* after the end of its loop; carry it out in a variable")
def value_escapes_its_loop(b, x, i):
    with b.loop(3):
        value = x[i]
    x[i] = value  # here


@refused("uses the counter k after the end of its loop")
def counter_escapes_to_another_loop(b, x, i):
    with b.loop(3, "k") as k:
        pass
    with b.loop(3, "k"):
        x[i + k]  # here


@refused(r"\(assign\) .* needs f32, and was given f32 and i64")
def variable_changes_type(b, x, i):
    b.variable(0, "f32").value = i  # here


@refused(r"\(loop\) .* comes from memory; give `estimate=`")
def count_becomes_loaded_on_a_later_trip(b, x, i):
    count = b.variable(1, "i64")
    with b.loop(2):
        with b.loop(count.value):  # here
            pass
        count.value = x[i].astype("i64")


@refused("count that differs within a thread, along i")
def count_varies_along_a_reduced_axis(b, x, i):
    with b.loop(i):  # here
        b.reduce("sum", x[i], i)


@refused(r"\(return\) .* only part of a thread")
def return_varies_along_a_reduced_axis(b, x, i):
    with b.guard(x[i] < b.reduce("max", x[i], i)):
        b.return_()  # here


@refused(r"\(return\) .* is not the last op")
def ops_follow_the_return(b, x, i):
    b.return_()  # here
    x[i] = 0


@refused("runs over other axes than the program's first reduction")
def reductions_differ(b, x, i):
    b.reduce("sum", x[i], i)
    b.reduce("sum", x[i], b.axis("j", 2))  # here


@refused("axis i is reduced over, so it cannot be spread over grid.x")
def reduced_axis_on_the_grid(b, x, i):
    b.reduce("sum", x[i], i)  # here
    b.bind(i, "grid.x")


@refused(r"bind\(i, thread.x\): axis i is bound twice, first at test_verifier.py")
def axis_bound_twice(b, x, i):
    b.bind(i, "grid.x")
    b.bind(i, "thread.x")  # here


@refused("writes one element of x from every position of i")
def threads_store_to_one_element(b, x, i):
    x[0] = i.astype("f32")  # here


@refused("writes elements of x twice: i and lane4 overlap")
def vectors_overlap(b, x, i):
    x[2 * i] = b.lanes(4).astype("f32")  # here


@refused("races with the load at .* threads along i")
def every_thread_increments(b, x, i):
    x[0] += 1  # here


@refused("races with the load at .* threads along i")
def threads_shift_in_place(b, x, i):
    x[i + 1] = x[i]  # here


@refused("races with the load at .* threads along program_x")
def threads_of_a_domain_accumulate(b, x, i):
    with b.guard(i == 0), b.domain(b.size("n"), threads=8):
        x[0] += 1  # here


@refused("races with the load at .* threads along i")
def threads_that_have_not_returned_shift(b, x, i):
    with b.guard(i >= b.scalar("n", "i64")):
        b.return_()
    with b.guard(i > 0):
        x[i] = x[i - 1]  # here


@refused("Python variable 'total' would change once, while the loop is built")
def python_accumulates(b, x, i):
    total = 0
    with b.loop(3) as k:
        total = total + x[8 + k]  # here
        x[i] = total


@refused("Python variable 'i' would change once")
def python_advances_an_index(b, x, i):
    with b.loop(3):
        x[i] = 0
        i += 8  # here


@refused("Python variable 'v' would change once, while the guard is built")
def python_replaces_under_a_guard(b, x, i):
    v = x[i]
    with b.guard(v < 0):
        v = v * 0  # here
    x[i] = v


@refused("Python variable 'v'")
def python_chooses_between_guards(b, x, i):
    with b.guard(i < 4):
        v = x[i]
    with b.guard(i >= 4):
        v = -x[i]  # here
    x[i] = v


@refused("Python variable 'flag'")
def python_sets_a_flag(b, x, i):
    flag = 0
    with b.guard(x[i] < 0):
        flag = 1  # here
    x[i] = flag


@refused("Python's `return` would leave the guard")
def python_returns(b, x, i):
    with b.guard(i > 4):
        return  # here
    x[i] = 1


@refused(r"op %2 \(mul\) .* passes the limit of 2 ops", ops=2)
def too_many_ops(b, x, i):
    x[i] * 2  # here


@refused(r"\(scalar\) .* limit of 1 parameters, with a", params=1)
def too_many_params(b, x, i):
    b.scalar("a", "f32")  # here


@refused("limit of 1 axes: axis j makes 2", axes=1)
def too_many_axes(b, x, i):
    x[b.axis("j", 2)]  # here


@refused("limit of 1 on the depth of loops", loop_depth=1)
def loops_too_deep(b, x, i):
    with b.loop(2), b.loop(2):  # here
        pass


@refused("limit of 63 threads: axis thread_y makes 64", threads=63)
def too_many_threads(b, x, i):
    x[b.global_id(9, 8) + b.global_id(9, 8, "y")]  # here


@refused("limit of 4 lanes", lanes=4)
def too_many_lanes(b, x, i):
    b.load(x, i, lanes=8)  # here


@pytest.mark.parametrize(("write", "words", "limits"), BAD)
def test_a_bad_program_is_refused_at_its_line(write, words, limits):
    lines, first = inspect.getsourcelines(write)
    line = first + next(at for at, text in enumerate(lines) if "# here" in text)
    b = ir.Builder("bad", ir.Limits(**limits))
    with pytest.raises(ir.ProgramError, match=words) as caught:
        write(b, b.buffer("x", "f32"), b.axis("i", 8))
        b.finish()
    assert f"at test_verifier.py:{line}" in str(caught.value)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda b, x, i: b.lanes(2) + b.lanes(4), "vectors of 2 and 4 lanes cannot be mixed"),
        (lambda b, x, i: b.const(1.5, "i32"), "1.5 is not a constant that i32 can hold"),
        (lambda b, x, i: i.astype("i8") + 300, "300 is not a constant that i8 can hold"),
        (lambda b, x, i: x[i] & 1, "bitwise_and is not defined for f32"),
        (lambda b, x, i: x[x[i]], "an index or a count must be an integer"),
        (lambda b, x, i: x[i, i], "takes 1 indexes, not 2"),
        (lambda b, x, i: x.view((2, 4))[i, 4], "index 4 is outside dimension 1 of x"),
        (lambda b, x, i: b.variable(x[i]) * x[i], "read its `.value`"),
        (lambda b, x, i: b.variable(0), "0 has no type"),
        (lambda b, x, i: b.axis("j", i), "an extent is made of integers and size parameters"),
        (lambda b, x, i: b.bind(i + 1, "grid.x"), "expected an axis"),
        (lambda b, x, i: b.guard(i).__enter__(), "a guard must be a bool, not i64"),
        (lambda b, x, i: 1 if i > 0 else 0, "only known when the kernel runs"),
        (lambda b, x, i: [x[k] for k in b.loop(3)], "write `with builder.loop"),
        (lambda b, x, i: range(b.size("n")), "use `with builder.loop"),
        (lambda b, x, i: math.exp(x[i]), "`builder.apply` for math"),
        (lambda b, x, i: np.tanh(x[i]), 'use `builder.apply."tanh"'),
        (lambda b, x, i: b.axis("j", 8 // b.size("n")), "may be divided with // by an integer"),
        (lambda b, x, i: x[ir.Builder("other").axis("i", 2)], "belongs to another builder"),
    ],
)
def test_a_bad_call_is_refused_at_once(write, words):
    b = ir.Builder("bad")
    with pytest.raises(ir.ProgramError, match=rf"at test_verifier.py:{write.__code__.co_firstlineno}, .*{words}"):
        write(b, b.buffer("x", "f32"), b.axis("i", 8))


def test_one_thread_may_store_for_all_under_a_guard():
    b = ir.Builder("leader")
    x, i = b.buffer("x", "f32"), b.axis("i", 8)
    with b.guard(i == 5):
        x[0] += i.astype("f32")
    ir.run_oracle(b.finish(), result := np.ones(1, np.float32))
    assert result[0] == 6


def test_threads_under_a_guard_may_all_store_the_same_value():
    b = ir.Builder("same")
    x = b.buffer("x", "f32")
    with b.domain(5, threads=4):
        x[0] = x[1] * 2
    ir.run_oracle(b.finish(), result := np.ones(2, np.float32))
    assert result[0] == 2


def test_python_names_may_be_reused():
    b = ir.Builder("reuse")
    x, y, i, total = b.buffer("x", "f32"), b.buffer("y", "f32"), b.axis("i", 4), 0
    for step in range(2):
        with b.guard(i + step < 4):
            v = x[i + step]
        total = total + v
    with b.guard(i > 0):
        v = x[i - 1]
    total, first = total + v, 0
    with b.guard(i == 0):
        first = x[i]
    for _ in range(2):
        with b.loop(2) as k:
            k = k + 1
            v = k.astype("f32")
            y[i] += v
    y[i] += total + first
    ir.run_oracle(b.finish(), np.float32([1, 2, 4, 8]), result := np.zeros(4, np.float32))
    assert result.tolist() == [10, 13, 20, 18]


def test_an_unchanged_program_is_verified_once(monkeypatch, capture):
    verified, problems = [], verifier._problems
    monkeypatch.setattr(verifier, "_problems", lambda program: verified.append(program.name) or problems(program))
    b = ir.Builder("once")
    b.buffer("x", "f32")[b.global_id(8, 4)] = 1
    program, array = b.finish(), np.zeros(8, np.float32)
    with capture():
        for expected, options in ((1, {}), (2, {"threads": 8})):
            for _ in range(2):
                ir.Executor(program).run(array)
                ir.run_oracle(program, array, **options)
                ir.launch(program, Tensor(array), **options)
            assert verified.count("once") == expected
    with pytest.raises(ir.ProgramError, match=r"\(store\) at test_verifier.py:\d+ .* does not end with a return"):
        ir.Executor(dataclasses.replace(program, ops=program.ops[:-1]))
