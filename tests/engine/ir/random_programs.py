"""Seeded random kernel programs, each with the result that plain Python gives one thread at a time.

`runpy.run_path(this file)["random_case"](seed)` gives a `Case`. A script is a tree of closures over a context.
`Building` runs it once, through the builder. `Thread` runs it for each thread, with Python's own `if`, `for` and
an exception for `return`, and knows nothing of the IR. Every number is a small integer, so results are exact in
whatever order sums are taken.
"""

import contextlib
import itertools
import math
import operator
import random
from typing import NamedTuple

import numpy as np

from kprof import ir

TABLE, ROW = 48, 8  # the elements of an input, and those of an output that each thread has to itself
NUMPY = {"f32": np.float32, "f64": np.float64, "i32": np.int32, "i64": np.int64, "i16": np.int16}
FUNCTIONS = {"maximum": np.maximum, "minimum": np.minimum, "where": np.where}


class Case(NamedTuple):
    program: ir.Program
    args: list  # arrays and numbers; copy the arrays before a run
    expected: list  # the same, after it

    def fresh(self):
        return [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in self.args]


class Kind(NamedTuple):
    dtype: str
    lanes: int = 1
    deep: bool = False  # it may vary along the reduced axis


class Building:
    def __init__(self, builder):
        self.b, self.names = builder, {}
        self.const, self.apply, self.lanes = builder.const, builder.apply, builder.lanes
        self.splat, self.vector, self.wrap, self.stop = builder.splat, builder.vector, builder.wrap, builder.return_

    def cast(self, value, dtype):
        return value.astype(dtype)

    def load(self, name, index, lanes=1, only=None):
        with contextlib.nullcontext() if only is None else self.b.guard(only):
            return self.b.load(self.names[name], index, lanes)

    def load_view(self, name, shape, offset, strides, index):
        return self.names[name].view(shape, offset=offset, strides=strides)[index]

    def store(self, name, index, value):
        self.b.store(self.names[name], index, value)

    def across(self, name, vector):
        return getattr(vector, name)()

    def lane(self, vector, lane):
        return vector[lane]

    def reduce(self, name, value):
        return self.b.reduce(name, value, self.names["k"])

    def contract(self, a, b):
        return self.b.contract(a, b, self.names["k"])

    def declare(self, name, value):
        self.names[name] = self.b.variable(value)

    def read(self, name):
        return self.names[name].value

    def assign(self, name, value):
        self.names[name].value = value

    def when(self, condition, body):
        with self.b.guard(condition):
            body(self)

    masked = when

    def repeat(self, name, count, estimate, body):
        with self.b.loop(count, estimate=estimate) as self.names[name]:
            body(self)


class Returned(Exception):
    pass


class Thread:
    """A value is an array with a row for each position of the reduced axis, and a column for each lane."""

    def __init__(self, names, depth):
        self.names, self.depth, self.mask = names, depth, np.True_

    def const(self, number, dtype):
        return np.full((1, 1), number, NUMPY[dtype])

    def apply(self, name, *operands):
        return FUNCTIONS[name](*operands)

    def lanes(self, count):
        return np.arange(count).reshape(1, count)

    def splat(self, value, lanes):
        return np.broadcast_to(value, (len(value), lanes))

    def vector(self, *elements):
        return np.concatenate(np.broadcast_arrays(*elements), axis=1)

    def wrap(self, index, extent):
        return np.arange(extent)[index]

    def stop(self):
        raise Returned

    def cast(self, value, dtype):
        return value.astype(NUMPY[dtype])

    def load(self, name, index, lanes=1, only=True):
        *outer, last = index if isinstance(index, tuple) else (index,)
        active = self.mask & only
        return np.where(active, self.names[name][(*outer, np.where(active, last + self.lanes(lanes), 0))], 0)

    def load_view(self, name, shape, offset, strides, index):
        return self.load(name, offset + sum(map(operator.mul, index, strides)))

    def store(self, name, index, value):
        *outer, last = index
        if np.shape(last)[1:] in ((), (1,)):
            last = last + self.lanes(value.shape[1])
        for active, element, *at in np.broadcast(self.mask, value, *outer, last):
            if active:
                self.names[name][tuple(at)] = element

    def across(self, name, vector):
        return getattr(vector, name)(axis=1, keepdims=True).astype(vector.dtype)

    def lane(self, vector, lane):
        return vector[:, [lane]]

    def reduce(self, name, value):
        return getattr(np, name)(np.broadcast_to(value, (self.depth, value.shape[1])), 0)[None].astype(value.dtype)

    def contract(self, a, b):
        return self.reduce("sum", a * b)

    def declare(self, name, value):
        self.names[name] = value

    def read(self, name):
        return self.names[name]

    def assign(self, name, value):
        self.names[name] = np.where(self.mask, value, self.names[name])

    def when(self, condition, body):
        if condition.item():
            body(self)

    def masked(self, condition, body):
        self.mask = condition
        body(self)
        self.mask = np.True_

    def repeat(self, name, count, estimate, body):
        for trip in range(np.asarray(count).item()):
            self.names[name] = self.const(trip, "i64")
            body(self)


class Script:
    def __init__(self, rng):
        self.rng, self.names = rng, (f"v{n}" for n in itertools.count())
        self.types = [rng.choice(["f32", "f32", "f64"]), rng.choice(["i32", "i64", "i16"])]
        self.depth = rng.choice([0, 0, 1, 7, 40])  # the extent of the reduced axis, if there is one
        self.widths = rng.choice([[], [4], [4], [2, 4], [3]])
        self.has_control = rng.random() < 0.7  # without loops and variables, the reduced axis can be chunked
        self.values, self.variables, self.counters = [], [], []
        self.in_mask = False

    def kind(self):
        rng = self.rng
        return Kind(rng.choice(self.types), rng.choice([1, 1, *self.widths]), bool(self.depth) and rng.random() < 0.3)

    def choose(self, *options):
        """Each option is a weight, which is 0 or false where it does not apply, and something to call."""
        weights, makers = zip(*options, strict=True)
        return self.rng.choices(makers, [int(weight) for weight in weights])[0]()

    # Expressions. Each is of a kind, or narrower.

    def expression(self, kind, budget=2):
        dtype, lanes, deep = kind
        whole = budget > 0 and not self.in_mask
        return self.choose(
            (1, lambda: self.leaf(kind)),
            (2, lambda: self.named(kind)),
            (3, lambda: self.loaded(kind, budget - 1) if budget > 0 else self.leaf(kind)),
            (5 * (budget > 0), lambda: self.arithmetic(kind, budget - 1)),
            (budget > 0, lambda: self.selected(kind, budget - 1)),
            (budget > 0, lambda: self.converted(kind, budget - 1)),
            (whole and lanes > 1, lambda: self.gathered(Kind(dtype, 1, deep), lanes)),
            (2 * (whole and bool(self.widths)), lambda: self.horizontal(kind, budget - 1)),
            (2 * (whole and self.depth > 0), lambda: self.reduced(kind, budget - 1)),
        )

    def leaf(self, kind):
        rng, number = self.rng, self.rng.randint(-5, 9)
        name = rng.choice(["x", "thread", "n", "scale", *self.counters, *["k"] * 3 * kind.deep])
        return rng.choice(
            [lambda c: c.const(number, kind.dtype), lambda c: c.cast(c.names[name] % 13, kind.dtype)]
            + [lambda c: c.cast(c.lanes(kind.lanes), kind.dtype)] * (kind.lanes > 1)
        )

    def named(self, kind):
        def fitting(pool):
            return [
                name for name, k in pool if k.dtype == kind.dtype and k.lanes in (1, kind.lanes) and k.deep <= kind.deep
            ]

        options = [lambda c, name=name: c.names[name] for name in fitting(self.values)]
        options += [lambda c, name=name: c.read(name) for name in fitting(self.variables)] * 2
        return self.rng.choice(options) if options else self.leaf(kind)

    def index(self, kind, budget, below):
        value = self.expression(kind._replace(dtype=self.types[1]), budget)
        return lambda c: value(c) % below

    def loaded(self, kind, budget):
        rng, (dtype, lanes, deep) = self.rng, kind
        if dtype not in self.types:
            return self.leaf(kind)
        table, scalar = f"table {dtype}", kind._replace(lanes=1)
        anywhere, beyond = self.index(kind, budget, TABLE), self.index(kind, budget, 2 * TABLE)
        start, row, column = (self.index(scalar, budget, n) for n in (TABLE - lanes + 1, 3, 4))
        slot, step = self.slot(lanes, budget), rng.choice([*self.counters, "x"])
        options = [
            lambda c: c.load(table, anywhere(c)),
            lambda c: c.load(table, start(c), lanes),
            lambda c: c.load(table, c.names["x"] + c.names[step], lanes),
            lambda c: c.load(table, c.wrap(beyond(c) - TABLE, TABLE)),
            lambda c: c.load(table, beyond(c), only=beyond(c) < TABLE),
            lambda c: c.load_view(table, (3, 4), 20, (-7, 5), (row(c), column(c))),
            *[lambda c: c.load(f"out {dtype}", (c.names["thread"], slot(c)), lanes)] * 4,
            *[lambda c: c.load(f"rows {dtype}", (c.names["thread"], c.names["k"]))] * 6 * deep,
            *[lambda c: c.load(f"rows {dtype}", (c.names["thread"], self.depth - 1 - c.names["k"]))] * deep,
            *[lambda c: c.load(table, c.names["k"], lanes)] * 2 * deep,
        ]
        # A scalar load under a vector's guard is a vector, which cannot be the start of another.
        return rng.choice(options[:1] + options[2:6] if self.in_mask else options)

    def slot(self, lanes, budget):
        """Where in its row of an output a thread works."""
        fixed = self.rng.randint(0, ROW - lanes)
        return self.rng.choice([lambda c: fixed, self.index(Kind("i64"), budget, ROW - lanes + 1)])

    def arithmetic(self, kind, budget):
        a, b = self.expression(kind, budget), self.expression(kind, budget)
        integer = [lambda c: a(c) & b(c), lambda c: a(c) ^ b(c), lambda c: a(c) >> 1] * (kind.dtype[0] == "i")
        return self.rng.choice(
            [
                lambda c: a(c) + b(c),
                lambda c: a(c) - b(c),
                lambda c: (a(c) % 11) * (b(c) % 7),
                lambda c: a(c) // (b(c) % 5 + 1),
                lambda c: 3 - a(c),
                lambda c: abs(-a(c)),
                lambda c: c.apply("maximum", a(c), b(c)),
                lambda c: c.apply("minimum", a(c), b(c)),
                *integer,
            ]
        )

    def condition(self, kind, budget):
        kind = kind._replace(dtype=self.rng.choice(self.types))
        a, b, limit = self.expression(kind, budget), self.expression(kind, 0), self.rng.randint(0, 4)
        return self.rng.choice(
            [
                lambda c: a(c) < b(c),
                lambda c: a(c) % 3 != 0,
                lambda c: (a(c) >= limit) & ~(b(c) == limit),
                lambda c: (a(c) > b(c)) | (c.names["x"] <= limit),
                lambda c: c.names["thread"] % 4 > limit - 2,
            ]
        )

    def selected(self, kind, budget):
        condition, a, b = self.condition(kind, budget), self.expression(kind, budget), self.expression(kind, budget)
        return lambda c: c.apply("where", condition(c), a(c), b(c))

    def converted(self, kind, budget):
        value = self.expression(kind._replace(dtype=self.rng.choice(self.types)), budget)
        return lambda c: c.cast(value(c), kind.dtype)

    def gathered(self, scalar, lanes):
        elements = [self.expression(scalar, 0) for _ in range(lanes)]
        return lambda c: c.vector(*(element(c) for element in elements))

    def full(self, kind, budget):
        """An expression that has all the lanes of its kind, and is small."""
        value = self.expression(kind, budget)
        return lambda c: c.splat(value(c) % 23, kind.lanes)

    def horizontal(self, kind, budget):
        lanes = self.rng.choice(self.widths)
        vector, name = self.full(kind._replace(lanes=lanes), budget), self.rng.choice(["sum", "sum", "max", "min"])
        lane = self.rng.randrange(lanes)
        return self.rng.choice([lambda c: c.across(name, vector(c)), lambda c: c.lane(vector(c), lane)])

    def reduced(self, kind, budget):
        a, b = (self.expression(kind._replace(deep=True), budget) for _ in range(2))
        name = self.rng.choice(["sum", "max", "min"])
        return self.rng.choice(
            [
                *[lambda c: c.reduce(name, a(c) % 23) % 29] * 3,
                lambda c: c.reduce("prod", (a(c) % 2) * 2 - 1),
                *[lambda c: c.contract(a(c) % 7, b(c) % 5) % 29] * 2,
            ]
        )

    # Statements

    def block(self, count, nesting):
        before = self.values[:], self.variables[:]
        statements = [self.statement(nesting) for _ in range(count)] + [self.stored(self.kind())]
        self.values, self.variables = before

        def run(c):
            for statement in statements:
                statement(c)

        return run

    def statement(self, nesting):
        control = self.has_control
        return self.choose(
            (2, self.let),
            (3, lambda: self.stored(self.kind())),
            (2 * control, self.declared),
            (4 * bool(self.variables), lambda: self.assigned(*self.rng.choice(self.variables))),
            (2 * (nesting < 3), lambda: self.guarded(nesting + 1)),
            (3 * (control and nesting < 2), lambda: self.looped(nesting + 1)),
            (2 * bool(self.widths or self.depth), self.masked),
            (1, self.returned),
        )

    def let(self):
        name, kind = next(self.names), self.kind()
        value = self.full(kind, 2)
        self.values.append((name, kind))
        return lambda c: c.names.__setitem__(name, value(c))

    def declared(self):
        name, kind = next(self.names), self.kind()
        start = self.full(kind, 1)
        self.variables.append((name, kind))
        return lambda c: c.declare(name, start(c))

    def assigned(self, name, kind):
        value = self.expression(kind)
        return self.rng.choice(
            [lambda c: c.assign(name, value(c) % 23), lambda c: c.assign(name, (c.read(name) + value(c)) % 23)]
        )

    def stored(self, kind):
        if kind.deep and kind.lanes == 1:
            value = self.full(kind, 2)
            return lambda c: c.store(f"rows {kind.dtype}", (c.names["thread"], c.names["k"]), value(c))
        value, first = self.full(kind._replace(deep=False), 2), self.rng.randint(0, ROW - kind.lanes)
        slots = [lambda c: first, lambda c: first + kind.lanes - 1 - c.lanes(kind.lanes)]
        slot = self.rng.choice(slots if self.in_mask else [*slots, self.slot(kind.lanes, 1)])
        return lambda c: c.store(f"out {kind.dtype}", (c.names["thread"], slot(c)), value(c))

    def guarded(self, nesting):
        condition, body = self.condition(Kind("i64"), 1), self.block(self.rng.randint(0, 3), nesting)
        return lambda c: c.when(condition(c), body)

    def masked(self):
        """One statement under a guard that differs between lanes, or along the reduced axis."""
        rng = self.rng
        kinds = [Kind(rng.choice(self.types), lanes) for lanes in self.widths]
        kind = rng.choice(kinds + [Kind(rng.choice(self.types), 1, True)] * bool(self.depth))
        condition, variables = self.condition(kind, 1), [each for each in self.variables if each[1] == kind]
        self.in_mask = True
        body = self.assigned(*rng.choice(variables)) if variables else self.stored(kind)
        self.in_mask = False
        return lambda c: c.masked(condition(c), body)

    def looped(self, nesting):
        rng, name = self.rng, next(self.names)
        fixed, computed, outer = rng.randint(0, 3), self.index(Kind("i64"), 1, 5), rng.choice([*self.counters, "n"])
        count, estimate = rng.choice(
            [
                (lambda c: fixed, None),
                (lambda c: c.names[outer], None),
                (lambda c: c.names["scale"], None),
                (lambda c: c.names["x"] % 4, None),
                (lambda c: 3 - c.names["x"], None),
                *[(lambda c: computed(c) - 1, rng.randint(1, 3))] * 2,
            ]
        )
        self.counters.append(name)
        body = self.block(rng.randint(1, 3), nesting)
        self.counters.pop()
        return lambda c: c.repeat(name, count(c), estimate, body)

    def returned(self):
        condition, rarely = self.condition(Kind("i64"), 1), self.rng.choice(["thread", *self.counters])
        return lambda c: c.when(condition(c) & (c.names[rarely] % 3 == 1), lambda c: c.stop())


@contextlib.contextmanager
def _threads(b, rng, extents):
    """One of the ways to have a thread for each point, with x first."""
    style, counts = rng.choice(["domain", "domain", "free", "return", "bound"]), [rng.randint(1, 5) for _ in extents]
    if style in ("domain", "free"):
        with b.domain(*extents, threads=counts if style == "domain" else None) as point:
            yield point
    elif style == "return":
        point = [b.global_id(*each) for each in zip(extents, counts, "xyz", strict=False)]
        for at, extent in zip(point, extents, strict=True):
            with b.guard(at >= extent):
                b.return_()
        yield point
    else:
        point = [b.axis(f"axis {dim} */ \\", extent) for dim, extent in enumerate(extents)]
        yield point
        for axis, on in zip(point, rng.sample(["grid.x", "grid.z", "thread.x", "thread.y", None], 3), strict=False):
            if on:
                b.bind(axis, on)


def random_case(seed):
    rng = random.Random(seed)
    script, data = Script(rng), np.random.default_rng(seed)
    extents = rng.choice([[rng.randint(1, 19)], [rng.randint(2, 7), rng.randint(1, 4)], [3, 2, 2]])
    body = script.block(rng.randint(2, 6), 0)
    first = script.reduced(Kind(script.types[0]), 1) if script.depth else None  # or the axis would be a free one

    def run(c):
        if first:
            c.store(f"out {script.types[0]}", (c.names["thread"], 0), first(c))
        body(c)

    shapes = {"table": (TABLE,), "out": (math.prod(extents), ROW), "rows": (math.prod(extents), script.depth)}
    args = {
        f"{name} {dtype}": data.integers(-9, 10, shape).astype(NUMPY[dtype])
        for dtype in script.types
        for name, shape in shapes.items()
        if all(shape)
    }
    b = ir.Builder(f"random {seed}")
    building = Building(b)
    for name, array in args.items():
        building.names[name] = b.buffer(name, array.dtype, array.shape if array.ndim > 1 else None)
    numbers = {"scale": rng.randint(-1, 3), "n": rng.randint(0, 3), "width": extents[0]}
    building.names |= {"scale": b.scalar("scale", "i32"), "n": b.size("n")}
    sized = [rng.choice([b.size("width"), extents[0]]), *extents[1:]]
    with _threads(b, rng, sized) as point:
        if script.depth:
            building.names["k"] = b.axis("k", script.depth)
        building.names["x"] = point[0]
        building.names["thread"] = sum(at * math.prod(sized[:dim]) for dim, at in enumerate(point))
        run(building)

    expected = {name: array.copy() for name, array in args.items()}
    for number in range(math.prod(extents)):
        own = {**numbers, "x": number % extents[0], "thread": number}
        names = {name: np.full((1, 1), value) for name, value in own.items()}
        with contextlib.suppress(Returned):
            run(Thread({**expected, **names, "k": np.arange(script.depth)[:, None]}, script.depth))
    return Case(b.finish(), [*args.values(), *numbers.values()], [*expected.values(), *numbers.values()])
