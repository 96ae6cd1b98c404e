"""Compiled and interpreted functions agree to the bit, and with NumPy."""

import itertools
import math
import operator
import os
import random

import numpy as np
import pytest

from kprof import host
from kprof.engine.core.dtypes import as_dtype

SEEDS = range(int(os.environ.get("KPROF_SEEDS", 1)))
TYPES = [as_dtype(name).dtype for name in "bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64".split()]  # noqa: SIM905
ANY = ["add", "mul", "truediv", "lt", "le", "gt", "ge", "eq", "ne", "abs"]
BITS = ["and_", "or_", "xor", "invert", "floordiv", "mod", "lshift", "rshift"]
OPS = {"b": ANY + BITS, "f": [*ANY, "sub", "neg"], "i": [*ANY, *BITS, "sub", "neg"]}
OPS["u"] = OPS["i"]
UNARY = ("abs", "neg", "invert")
LENGTH = 8


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, 0.1, 1, 2.5, 128, 255.9, 2**31, 2**63, 2**64, info.max, info.smallest_subnormal, np.inf, np.nan]
        return np.array([sign * float(size) for size in sizes for sign in (1, -1)], dtype)
    low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
    numbers = [low, low + 1, -7, -2, -1, 0, 1, 3, 7, bits - 1, bits, 64, 2**60 + 2**36 + 1, high - 1, high]
    return np.array([number for number in numbers if low <= number <= high], dtype)


def convert(x, dtype):
    """NumPy's cast, except that a float saturates."""
    if x.dtype.kind == "f" and dtype.kind in "iu":
        info = np.iinfo(dtype)
        return dtype.type(0 if math.isnan(x) else min(max(int(np.clip(float(x), -1e30, 1e30)), info.min), info.max))
    return x.astype(dtype)


def apply(op, a, b):
    return getattr(operator, op)(*([a] if op in UNARY else [a, b]))


def bits(array):
    return (np.where(np.isnan(array), np.nan, array) if array.dtype.kind == "f" else array).tobytes()


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_op_and_cast_at_the_edges_of_a_type(run, dtype):
    a, b = (np.array(column) for column in zip(*itertools.product(edges(dtype), repeat=2), strict=True))
    with np.errstate(all="ignore"):
        expected = [apply(op, a, b) for op in OPS[dtype.kind]]
        expected += [np.array([convert(x, target) for x in a]) for target in TYPES]

    @host.function
    def everything(a, b, *outs):
        for i in host.loop(a.size):
            x, y = a[i], b[i]
            results = [apply(op, x, y) for op in OPS[dtype.kind]] + [x.astype(target) for target in TYPES]
            for out, result in zip(outs, results, strict=True):
                assert result.dtype == out.dtype
                out[i] = result

    outs = [np.zeros_like(array) for array in expected]
    run(everything, a, b, *outs)
    names = [*OPS[dtype.kind], *TYPES]
    assert [name for name, out, array in zip(names, outs, expected, strict=True) if out.tobytes() != bits(array)] == []


class Generator:
    """Random functions as nested tuples. Each takes one buffer of every type, and returns an i64."""

    def __init__(self, seed):
        self.random, self.functions = random.Random(seed), []

    def function(self):
        self.calls = 1
        self.functions.append([*self.block(2, 0), ("return", self.expression(2, 0))])

    def block(self, depth, loops):
        return [self.statement(depth, loops) for _ in range(self.random.randint(2, 4))]

    def statement(self, depth, loops):
        kind = self.random.choice(["store"] * 4 + (["when", "loop", "when"] if depth else []))
        if kind == "store":
            return kind, self.place(1, loops), self.expression(3, loops)
        body = self.block(depth - 1, loops + (kind == "loop"))
        if kind == "when" and self.random.random() < 0.2:
            body.append(("return", self.expression(1, loops)))
        return kind, self.expression(2, loops), body

    def place(self, depth, loops):
        return self.random.randrange(len(TYPES) + 1), self.expression(depth, loops)  # the last is scratch

    def expression(self, depth, loops):
        pick, dtype = self.random.choice, self.random.choice(TYPES)
        kinds = ["op"] * 5 + ["load", "load", "where", "call"] if depth else ["const", "variable", "counter"]
        kind = pick(kinds)
        if kind == "op":
            return kind, pick(OPS[dtype.kind]), dtype, *(self.expression(depth - 1, loops) for _ in range(2))
        if kind == "load":
            return kind, self.place(depth - 1, loops)
        if kind == "where":
            return kind, dtype, *(self.expression(depth - 1, loops) for _ in range(3))
        if kind == "call" and self.functions and self.calls and not loops:
            self.calls -= 1
            return kind, self.random.randrange(len(self.functions))
        if kind == "counter" and loops:
            return kind, self.random.randrange(loops)
        return ("variable", dtype) if kind == "variable" else ("const", pick(edges(dtype)))


class Returned(Exception):
    pass


class Model:
    """Runs the tuples on NumPy's scalars."""

    cast = staticmethod(convert)
    where = staticmethod(lambda condition, a, b: a if condition else b)
    loop = staticmethod(lambda count: map(np.int64, range(count)))
    scratch = staticmethod(lambda: np.zeros(LENGTH, np.int32))
    constant = staticmethod(lambda number: number)

    def __init__(self, functions, variables):
        self.functions, self.variables = functions, variables

    def variable(self, dtype):
        return self.variables[dtype.name]

    def call(self, index, buffers):
        try:
            self.block(self.functions[index], [*buffers, self.scratch()], [])
        except Returned as returned:
            return returned.args[0]

    def when(self, condition, *body):
        if condition:
            self.block(*body)

    def leave(self, value):
        raise Returned(value)

    def block(self, statements, buffers, counters):
        for kind, first, *rest in statements:
            if kind == "store":
                buffer, index = self.place(first, buffers, counters)
                buffer[index] = self.value(rest[0], buffers, counters, buffer.dtype)
            elif kind == "when":
                self.when(self.value(first, buffers, counters), rest[0], buffers, counters)
            elif kind == "loop":
                for i in self.loop(self.value(first, buffers, counters, np.int64) % 5 - 1):
                    self.block(rest[0], buffers, [*counters, i])
            else:
                self.leave(self.value(first, buffers, counters, np.int64))

    def place(self, place, buffers, counters):
        return buffers[place[0]], self.value(place[1], buffers, counters, np.int64) % LENGTH

    def value(self, expression, buffers, counters, dtype=None):
        def operand(expression, dtype=None):
            return self.value(expression, buffers, counters, dtype)

        match expression:
            case "op", op, common, a, b:
                found = apply(op, operand(a, common), operand(b, common))
            case "where", common, condition, a, b:
                found = self.where(operand(condition), operand(a, common), operand(b, common))
            case "load", place:
                found = operator.getitem(*self.place(place, buffers, counters))
            case "call", index:
                found = self.call(index, buffers[:-1])
            case "counter", index:
                found = counters[index]
            case "variable", of_type:
                found = self.variable(of_type)
            case "const", number:
                found = self.constant(number)
        return found if dtype is None else self.cast(found, np.dtype(dtype))


class Tracing(Model):
    """Walks the same tuples inside host functions."""

    cast = staticmethod(lambda value, dtype: value.astype(dtype))
    where, loop, leave = staticmethod(host.where), staticmethod(host.loop), staticmethod(host.return_)
    scratch = staticmethod(lambda: host.scratch("i32", LENGTH))
    constant = staticmethod(lambda number: host.where(True, number, number))
    variable = staticmethod(lambda dtype: host.variable(dtype.name, dtype))

    def __init__(self, functions):
        self.traced = [
            host.function(lambda *buffers, body=body: self.block(body, [*buffers, self.scratch()], []))
            for body in functions
        ]

    def call(self, index, buffers):
        return self.traced[index](*buffers)

    def when(self, condition, *body):
        with host.when(condition):
            self.block(*body)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_functions_give_what_numpy_gives(mode, seed):
    generator, rng, count = Generator(seed), np.random.default_rng(seed), 6
    for _ in range(count):
        generator.function()
    tracing = Tracing(generator.functions)

    @host.function
    def batch(results, *buffers):  # one build for all of them
        for index in range(count):
            results[index] = tracing.call(index, buffers)

    for _ in range(4):
        buffers = [rng.choice(edges(dtype), LENGTH) for dtype in TYPES]
        variables = {dtype.name: rng.choice(edges(dtype)) for dtype in TYPES}
        expected, results = [buffer.copy() for buffer in buffers], np.zeros(count, np.int64)
        with np.errstate(all="ignore"):
            wanted = [Model(generator.functions, variables).call(index, expected) for index in range(count)]
        used = batch.trace([as_dtype(array.dtype) for array in (results, *buffers)]).variables
        batch.link([results, *buffers], mode)(**{name: variables[name] for name in used})
        assert results.tolist() == wanted
        assert [bits(buffer) for buffer in buffers] == [bits(buffer) for buffer in expected]
