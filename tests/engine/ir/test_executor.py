import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kprof
from kprof import ir
from kprof.engine.core import ops
from kprof.engine.core.dtypes import as_dtype
from kprof.engine.ir.scratch import Pool


def polynomial(constant=1):
    b = ir.Builder("polynomial")
    n = b.size("n")
    src, dst = b.buffer("src", "f32", n), b.buffer("dst", "f32", n)
    x = src[i := b.axis("i", n)]
    dst[i] = (x * x + constant) * x - x * 2
    return b.finish()


def arguments(n, value=2):
    return [n, np.full(n, value, np.float32), np.zeros(n, np.float32)]


class Counting(list):
    def __call__(self, size_bytes):
        self.append(bytearray(size_bytes))
        return self[-1]

    __eq__, __ne__ = object.__eq__, object.__ne__


def test_repeated_runs_take_no_new_scratch_and_another_allocator_rebuilds():
    executor = ir.Executor(polynomial(), first := Counting())
    for n in (100, 100, 10, 100):
        executor.run(*(args := arguments(n)))
        assert (args[2] == 6).all() and len(first) == 1
    executor.allocator = second = Counting()
    for _ in range(2):
        executor.run(*(args := arguments(100, 3)))
    assert (args[2] == 24).all() and (len(first), len(second)) == (1, 1)


def test_its_values_lie_in_that_scratch_and_share_it():
    executor, args = ir.Executor(polynomial(), blocks := Counting()), arguments(100_000)
    executor.run(*args)
    tracemalloc.start()
    executor.run(*args)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < args[1].nbytes / 4
    assert args[2].tobytes() in blocks[0] and len(blocks[0]) < 2.1 * args[1].nbytes


def test_runs_in_flight_read_when_they_begin_and_write_when_they_finish():
    executor = ir.Executor(polynomial(), blocks := Counting())
    for _ in range(2):
        first, second = arguments(50, 2), arguments(50, 3)
        finishes = [executor.begin(first), executor.begin(second)]
        first[1][:] = second[1][:] = 0
        assert not first[2].any()
        for finish in finishes * 2:
            finish()
        assert (first[2] == 6).all() and (second[2] == 24).all() and len(blocks) == 2


def test_executors_share_a_program_across_threads():
    program = polynomial()

    def work(value):
        executor, args = ir.Executor(program), arguments(20_000 + value, value)
        for _ in range(20):
            executor.run(*args)
            assert (args[2] == value**3 - value).all()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(8)))


def test_idle_executors_hold_no_scratch():
    executors, args = [ir.Executor(polynomial(n)) for n in range(50)], arguments(200_000)
    tracemalloc.start()
    for executor in executors:
        executor.run(*args)
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held_bytes < 3 * args[1].nbytes


def test_a_pool_keeps_no_more_than_its_bound():
    pool = Pool(blocks := Counting(), idle_bytes=1000)
    for size_bytes in (500, 500, 2000, 2000):
        pool.give(pool.take(size_bytes))
    assert len(blocks) == 3


def test_a_bad_access_gives_the_scratch_back(this_line):
    b = ir.Builder("walk")
    x = b.buffer("x", "f32")
    with b.loop(5) as k:
        x[k], line = x[k + 1] * 2, this_line()
    executor = ir.Executor(b.finish(), blocks := Counting())
    with pytest.raises(kprof.OutOfBounds, match=rf"load of x\[3\] is outside its 3 .* test_executor.py:{line}"):
        executor.run(np.zeros(3, np.float32))
    executor.run(np.zeros(6, np.float32))
    assert len(blocks) == 1


@pytest.mark.parametrize(
    ("allocator", "words"), [(bytes, "read-only"), (lambda _: bytearray(3), "gave 3"), (lambda _: None, "not NoneType")]
)
def test_a_bad_allocator_is_named(allocator, words):
    with pytest.raises(ir.ProgramError, match=words):
        ir.Executor(polynomial(), allocator).run(*arguments(4))


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((np.zeros(1, np.int8), 300), "a must be a number that fits i8, not 300"),
        ((np.zeros(1, np.int8), np.int64(300)), "a must be a number that fits i8"),
        ((np.zeros(1, np.int8), "1"), "a must be a number that fits i8"),
        ((np.zeros(2, np.int8), 1), "x must have 1 elements, not 2"),
        ((np.frombuffer(b"\0", np.int8), 1), "x is stored to, and its array is read-only"),
        (([0], 1), "x must be a buffer of i8, not list"),
    ],
)
def test_a_wrong_argument_is_named(args, words):
    b = ir.Builder("set")
    x = b.buffer("x", "i8", 1)
    x[0] = b.scalar("a", "i8")
    with pytest.raises(ir.ProgramError, match=words):
        ir.Executor(b.finish()).run(*args)


@pytest.mark.parametrize("dtype", [as_dtype(name) for name in ["f32", "bf16", "f16", "i8", "u64", "bool"]], ids=str)
def test_each_elementwise_op_gives_in_scratch_what_it_gives_outside(dtype):
    data = np.array([[0, 1, 2, 5], [1, 3, 0, 2], [4, 1, 1, 0]])
    for name, op in ops.ELEMENTWISE.items():
        try:
            *types, result = ops.signature(name, *[dtype] * op.arity)
        except TypeError:
            continue
        b, given = ir.Builder(name), [row.astype(each.dtype) for row, each in zip(data, types, strict=False)]
        i = b.axis("i", 4)
        operands = [b.buffer(f"in{at}", "i64")[i].astype(each) for at, each in enumerate(types)]
        b.buffer("out", result)[i] = b.apply(name, *operands)
        ir.run_oracle(b.finish(), *data[: op.arity], out := np.zeros(4, result.dtype))
        with np.errstate(all="ignore"):
            assert out.tobytes() == op.compute(*given).astype(result.dtype).tobytes(), name
