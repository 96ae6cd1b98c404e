import collections
import contextvars
import dataclasses
import functools
import gc
import itertools
import json
import queue
import random
import sys
import threading
import types
import warnings
from typing import NamedTuple

import numpy as np
import pytest

import kprof
from kprof import Queue, Signal, Tensor, Variable, ir
from kprof.engine.runtime import context
from kprof.trace import schema

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

rng = np.random.default_rng(0)


def numbers(*shape):
    return rng.integers(-4, 5, shape).astype(np.float32)


def counting(function):
    """The jitted function, and a list with an item for each time that its Python ran."""
    ran = []

    def counted(*args, **kwargs):
        ran.append(1)
        return function(*args, **kwargs)

    return kprof.jit(counted), ran


def replays(trace):
    return trace.rows(schema.Schedule, "WHERE replay")


def used_bytes():
    gc.collect()
    kprof.synchronize()
    return context.current().driver.machine.memory.used_bytes


@pytest.mark.parametrize("options", [{}, {"tile_values": True}, {"device": "npu-x4"}])
def test_new_inputs_are_replayed_with_no_new_compile_and_earlier_results_stay(capture, options):
    w, inputs = numbers(8, 8), [numbers(4, 8) for _ in range(5)]
    with capture(**options) as run:
        weight = Tensor(w)
        step, ran = counting(lambda x: ((x @ weight).relu() @ weight).sum(axis=1))
        results = [step(Tensor(x)) for x in inputs]
        for x, result in zip(inputs, results, strict=True):
            assert result.tolist() == (np.maximum(x @ w, 0) @ w).sum(axis=1).tolist()
    assert len(ran) == 1 and run.trace.scalar("SELECT count(*) FROM compiled") == 3
    assert [(s.name, s.replay, s.ring_offset) for s in replays(run.trace)] == [
        ("counted", n, None) for n in (1, 2, 3, 4)
    ]


def test_new_values_of_a_symbolic_size_are_replayed(capture):
    x, n = numbers(8, 64), Variable("n", 1, 64)
    with capture() as run:
        tensor, (step, ran) = Tensor(x), counting(lambda a: ((a - a.max(axis=0)).mT @ a, a.shape[1]))
        for length in (10, 64, 1, 33):
            product, size = step(tensor[:, : n.bind(length)])
            assert size == n.bind(length) and product.shape == (size, size)
            assert product.tolist() == ((x - x.max(axis=0)).T @ x)[:length, :length].tolist()
    assert len(ran) == 1
    assert [json.loads(s.variables) for s in replays(run.trace)] == [{"n": 64}, {"n": 1}, {"n": 33}]


def test_a_cache_is_updated_in_place_at_a_symbolic_position_in_flat_memory(capture):
    rows, position = numbers(12, 4), Variable("position", 0, 10**9)
    with capture() as run:
        cache, levels = Tensor.zeros((12, 4)), []

        def append(row, at):
            cache[at] = row
            return (cache[: at + 1] @ row).softmax()[-1:] * 0 + cache[: at + 1].sum()

        step, ran = counting(append)
        for at, row in enumerate(rows):
            earlier = cache.sum()  # still lazy when the replay writes
            assert step(row, position.bind(at)).item() == rows[: at + 1].sum()
            assert earlier.item() == rows[:at].sum()
            levels.append(used_bytes())
        assert cache.tolist() == rows.tolist() and len(ran) == 1 and len(set(levels)) == 1
        with pytest.raises(IndexError, match="index 12 is out of bounds"):
            step(rows[0], position.bind(12))
    assert run.trace.scalar("SELECT max(size_bytes) FROM arenas WHERE kind = 'compute'") <= 1024


def test_a_variable_out_of_its_range_is_named():
    with pytest.raises(ValueError, match="variable 'n' runs from 1 to 64, and cannot be 65"):
        Variable("n", 1, 64).bind(65)


def test_a_huge_range_is_not_planned_for(capture):
    n = Variable("n", 1, 2**40)
    with capture():
        step, ran = counting(lambda size: (Tensor.arange(size)[:, None] * 1.0 @ Tensor.ones((1, 2))).sum())
        assert [step(n.bind(size)).item() for size in (4, 8, 100, 5)] == [12, 56, 9900, 20]
        assert len(ran) == 2


def test_a_jit_holds_no_device_memory(capture):
    with capture():
        before, model = used_bytes(), types.SimpleNamespace(w=Tensor(numbers(64, 64)))
        step = kprof.jit(lambda x: (x @ model.w) @ model.w + Tensor(np.ones(64, np.float32)))
        results = [step(numbers(64, 64)) for _ in range(4)]
        assert used_bytes() == before + 5 * 64 * 64 * 4
        del results, model.w
        assert used_bytes() == before


def test_other_shapes_dtypes_views_and_numbers_are_captured_again():
    step, ran = counting(lambda x, scale=1: x.sum(axis=0) * scale)
    a = numbers(4, 4)
    views = [lambda x: x, lambda x: x.T, lambda x: x[1:], lambda x: x[:2], lambda x: x.astype("int32")]
    cases = [(view, scale) for view in views for scale in (2,)] + [(views[0], 3), (views[0], 2.5)]
    for _ in range(2):
        for view, scale in cases:
            got = step(view(Tensor(a)), scale=scale).numpy()
            np.testing.assert_array_equal(got, view(a).sum(axis=0) * scale, strict=True)
    assert len(ran) == len(cases)


def test_slices_that_start_elsewhere_share_a_capture():
    def shift(to, by):
        to += by
        return to.sum()

    array = numbers(6, 4)
    data, (step, ran) = Tensor(array), counting(shift)
    for a, b in ((0, 2), (3, 3), (1, 0), (4, 3)):
        array[a : a + 2] += array[b : b + 2].copy()
        assert step(data[a : a + 2], data[b : b + 2]).item() == array[a : a + 2].sum()
    assert data.tolist() == array.tolist() and len(ran) == 1


def test_aliased_arguments_are_another_capture():
    def bump(a, b):
        a += 1
        return a + b

    step, shared = kprof.jit(bump), Tensor([5])
    for _ in range(2):
        x, y = Tensor([1]), Tensor([10])
        assert (step(x, y).item(), step(y, y).item(), x.item(), y.item()) == (12, 22, 2, 11)
    plus = kprof.jit(lambda a: a + shared)
    assert [plus(x).item() for x in (shared, Tensor([1]), shared, Tensor([2]))] == [10, 6, 10, 7]


def test_equal_values_of_one_variable_do_not_merge():
    n, x = Variable("n", 0, 9), Tensor.arange(10)
    pair, fixed = kprof.jit(lambda a, b: x[a] * 10 + x[b]), kprof.jit(lambda a: x[a] * 10 + x[n.bind(3)])
    assert [pair(n.bind(a), n.bind(b)).item() for a, b in ((3, 3), (3, 4), (5, 6), (7, 7))] == [33, 34, 56, 77]
    assert [fixed(n.bind(a)).item() for a in (3, 4, 5)] == [33, 43, 53]


def test_what_python_learns_of_a_variable_holds_the_capture_to_it():
    n, x = Variable("n", 0, 9), Tensor.arange(10)
    step, ran = counting(lambda a: a.sum() * len(a))
    assert [step(x[: n.bind(size)]).item() for size in (3, 4, 3)] == [9, 24, 9] and len(ran) == 2
    step, ran = counting(lambda at: x[at - 5] + 0)  # a negative index counts from the end
    assert [step(n.bind(at)).item() for at in (7, 9, 2, 4, 5)] == [2, 4, 7, 9, 0] and len(ran) == 2


SCALE = 2


class Model:
    shift = 0

    def __init__(self):
        self.layers, self.table, self.training, self.unrelated = [{"w": Tensor([1.0])}], np.array([0.0]), False, 0

    def last(self, x):
        return x * SCALE + self.shift + float(self.table[0]) + (100 if self.training else 0)

    @kprof.jit
    def __call__(self, x):
        for layer in self.layers:
            x = x * layer["w"]
        return self.last(x)


def test_a_change_to_anything_that_it_reaches_is_seen(capture, monkeypatch):
    with capture() as run:
        model = Model()
        changes = [
            (lambda: None, 2),
            (lambda: monkeypatch.setitem(globals(), "SCALE", 3), 3),
            (lambda: model.layers[0].update(w=Tensor([2.0])), 6),
            (lambda: model.layers[0]["w"].__setitem__(..., 4.0), 12),
            (lambda: model.layers.append({"w": Tensor([0.5])}), 6),
            (lambda: monkeypatch.setattr(Model, "shift", 1), 7),
            (lambda: model.table.fill(10), 17),
            (lambda: setattr(model, "training", True), 117),
            (lambda: setattr(model, "unrelated", 1), 117),
        ]
        for change, expected in changes:
            change()
            assert [model(Tensor([1.0])).item() for _ in range(2)] == [expected] * 2
        assert Model()(Tensor([1.0])).item() == 4
    assert len(replays(run.trace)) == len(changes) + 2  # a write in place, and an unused attribute, need no capture


def test_a_first_call_may_set_things_up():
    state = {}

    def total(x):
        if not state:
            state["sum"] = Tensor.zeros(1, "i64")
        state["sum"] += x

    step, ran = counting(total)
    for value in range(5):
        step(Tensor([value]))
    assert state["sum"].item() == 10 and len(ran) == 2


def rebinding():
    box = types.SimpleNamespace(h=Tensor([0.0]))

    def step(x):
        box.h = box.h + x
        return box.h

    return step


def stepping():
    state = {"at": 0}

    def step(x):
        state["at"] += 1
        return x * state["at"]

    return step


def drawing():
    values = iter([Tensor([float(n)]) for n in range(1, 9)])
    return lambda x: x * next(values)


def calling_c():
    @kprof.host.function
    def count(cell):
        cell[0] = cell[0] + 1
        return cell[0]

    linked = types.SimpleNamespace(cell=np.zeros(1, np.int64))
    return lambda x: x * count(linked.cell)


def hidden():
    values = queue.SimpleQueue()
    for n in range(1, 9):
        values.put(float(n))
    return lambda x: x * Tensor([values.get()])


class Cache:
    def __init__(self):
        self.rows, self.filled = Tensor.zeros(8), 0

    def append(self, row):
        self.rows[self.filled] = row[0]
        self.filled += 1


def appending():
    cache = Cache()

    def step(x):
        cache.append(x)
        return cache.rows.sum()

    return step


def reading():
    total = Tensor([0.0])

    def step(x):
        total[...] = total + x
        return x * total.item()

    return step


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (rebinding, "it changes h; return the new value, or write into a tensor"),
        (stepping, "it changes state"),
        (drawing, "it may advance the iterator values"),
        (hidden, "other data or other kernels on each call"),
        (calling_c, "it changes cell|it may call the host function count"),
        (appending, "it changes filled"),
        (reading, r"it reads a tensor's values at test_jit.py:\d+"),
    ],
)
def test_what_cannot_be_replayed_runs_as_python_and_says_why(make, words):
    step = kprof.jit(make())
    with pytest.warns(RuntimeWarning, match=words) as told:
        assert [step(Tensor([1.0])).item() for _ in range(5)] == [1, 2, 3, 4, 5]
    assert len(told) == 1 and told[0].filename == __file__


def test_hidden_state_that_comes_round_again_confirms_nothing():
    values, given = queue.SimpleQueue(), [1, 2, 1, 2, 1, 3]
    list(map(values.put, given))
    step = kprof.jit(lambda x: x * values.get())
    with pytest.warns(RuntimeWarning, match="other kernels on each call"):
        assert [step(Tensor([1])).item() for _ in given] == given


def test_replacing_a_tensor_inside_an_argument_is_not_left_out():
    def descend(params):
        params["w"] = params["w"] - 1
        return params["w"]

    step, params = kprof.jit(descend), {"w": Tensor([0])}
    with pytest.warns(RuntimeWarning, match="replaces a tensor inside an argument"):
        assert [step(params).item() for _ in range(4)] == [-1, -2, -3, -4]
    with pytest.raises(TypeError, match="writes into x, a NumPy array"):
        kprof.jit(lambda x: x.__iadd__(1))(np.zeros(2))


@pytest.mark.parametrize("source", [random.Random(0), np.random.default_rng(0), random, np.random], ids=range(4))
def test_a_function_that_draws_random_numbers_is_never_replayed(source):
    step, ran = counting(lambda x: x + (source.random() < 1e-9))
    with pytest.warns(RuntimeWarning, match="it draws numbers from"):
        for _ in range(4):
            step(Tensor([1]))
    assert len(ran) == 4


def test_state_in_less_usual_places_is_seen_too(monkeypatch):
    class Scaled(Tensor):
        pass

    class Base:
        def __init__(self):
            self.value = SCALE

    class Derived(Base):
        pass

    @functools.singledispatch
    def dispatched(x):
        raise TypeError

    def helper():
        return helper.scale

    def imported():
        from settings_of_a_test import scale

        return scale

    dispatched.register(int, lambda _: SCALE)
    module, variable, tensor = types.ModuleType("settings_of_a_test"), contextvars.ContextVar("scale"), Scaled([0])
    module.__file__, chain = __file__, collections.ChainMap(collections.UserDict())
    monkeypatch.setitem(sys.modules, module.__name__, module)
    getters = [helper, imported, lambda: tensor.scale, lambda: chain["scale"], lambda: variable.get()]
    getters += [lambda: Derived().value, lambda: dispatched(0)]
    steps = [kprof.jit(lambda x, get=get: x * get()) for get in getters]
    for scale in (2, 2, 2, 3):
        helper.scale = module.scale = tensor.scale = chain["scale"] = scale
        variable.set(scale)
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert [step(Tensor([1])).item() for step in steps] == [scale] * len(steps)


@dataclasses.dataclass
class Batch:
    x: Tensor


def test_batches_in_containers_are_replayed_and_left_as_they_were():
    data, (step, ran) = Tensor.arange(12), counting(lambda parts, batch: parts["x"].sum() + batch.x.sum())
    for at in range(0, 12, 3):
        parts = {"x": (part := data[at : at + 3])}
        assert step(parts, Batch(Tensor([at]))).item() == 4 * at + 3 and parts["x"] is part
    assert len(ran) == 1


def test_python_may_branch_on_a_variable():
    n, (step, ran) = Variable("n", 0, 9), counting(lambda x, at: x + (100 if at > 4 else 10 if at else 0))
    assert [step(Tensor([0]), n.bind(at)).item() for at in (0, 1, 4, 5, 9, 0)] == [0, 10, 10, 100, 100, 0]
    assert len(ran) == 3


def test_a_replay_that_does_not_fit_runs_as_python(capture):
    n = Variable("n", 1, 200)
    with capture({"hbm.capacity": "1 MiB", "cubes": 1}) as run:
        step = kprof.jit(lambda size: (Tensor.ones((size, 1)) @ Tensor.ones((1, size))).sum())
        step(n.bind(2))
        with Tensor.empty(240_000).realize():
            assert step(n.bind(3)).item() == 9
        assert step(n.bind(4)).item() == 16
    assert not run.trace.findings and len(replays(run.trace)) == 1


def test_a_captured_tile_kernel_keeps_no_other_global_alive(capture, monkeypatch):
    with capture():
        before, step = used_bytes(), kprof.jit(lambda x: add_one[1](x, 1))
        with monkeypatch.context() as patch:
            patch.setitem(globals(), "UNRELATED", [Tensor.zeros(1000).realize()])
            step(Tensor.zeros(1))
        assert used_bytes() == before


def test_a_number_that_changes_on_every_call_is_pointed_out():
    step, x = kprof.jit(lambda a, start: a[start:].sum()), Tensor.arange(10)
    with pytest.warns(RuntimeWarning, match="captured 8 times in a row, the last time because start differs"):
        assert [step(x, at).item() for at in range(10)] == [sum(range(at, 10)) for at in range(10)]


@kprof.kernel
def add_one(x, count, tl):
    at = x + 4 * tl.program_id(0)
    tl.store(at, tl.load(at, (1,)) + count)


class Pair(NamedTuple):
    first: Tensor
    rest: dict


def test_tile_kernels_programs_uploads_other_jits_and_realize_are_all_captured():
    b = ir.Builder("negate")
    buffer, size = b.buffer("x", "f32"), b.size("n")
    i = b.axis("i", size)
    b.store(buffer, i, -b.load(buffer, i))
    negate, inner, n = b.finish(), kprof.jit(lambda x: x * 2), Variable("n", 1, 6)

    def everything(x, count):
        y = (inner(x) + np.arange(6, dtype=np.float32)).realize()
        add_one[count](y, count)
        ir.launch(negate, y, count)
        return Pair(y[::-1], {"same": y, "given": x, "text": "done"})

    step, ran = counting(everything)
    for count in (2, 5, 6, 1):
        x = numbers(6)
        given, expected = Tensor(x), 2 * x + np.arange(6)
        expected[:count] = -(expected[:count] + count)
        first, rest = step(given, n.bind(count))
        assert first.tolist() == expected[::-1].tolist() and rest["text"] == "done"
        first[0], rest["given"][0] = 50, 60  # they are views, as they would be without the jit
        assert (rest["same"][5].item(), given[0].item()) == (50, 60)
    assert len(ran) == 2  # a second call confirms that the upload is the same


def test_each_replay_enters_its_regions_anew_under_the_callers(capture):
    step = kprof.jit(kprof.region("inner")(lambda x: x + 1))
    with capture() as run:
        for name in "abb":
            with kprof.region(name):
                step(Tensor([1]))
    assert [k.region for k in run.trace.kernels] == ["a/inner", "b/inner", "b/inner"]
    assert len({k.region_id for k in run.trace.kernels}) == 3 and len(replays(run.trace)) == 2


def test_each_replay_waits_at_its_fence_for_the_last_and_re_arms_its_signals(capture):
    with capture() as run:
        step, x = kprof.jit(lambda a: a @ a + np.ones(64, np.float32)), Tensor(numbers(64, 64)).realize()
        for _ in range(5):
            step(x)
    runs = replays(run.trace)
    assert len(runs) == 3 and all(a.end_ps <= b.start_ps for a, b in itertools.pairwise(runs))
    fences = run.trace.rows(schema.HostSpan, "WHERE name = 'fence of lambda'")
    assert {each.end_ps for each in runs[:2]} <= {span.end_ps for span in fences}
    changes = "SELECT value FROM signal_changes JOIN signals s ON s.id = signal_id WHERE s.name = 'lambda.copy'"
    assert [value for (value,) in run.trace.select(changes)] == [0, 1] * 3


@pytest.mark.parametrize("compiler", ["/nowhere/cc", "false"])
def test_the_fence_needs_no_working_compiler(cli, script, tmp_path, compiler):
    path = script("step = kprof.jit(lambda x: x + 1)\nprint([step(Tensor([at])).item() for at in range(3)])")
    done = cli("run", path, env={"CC": compiler})
    assert (done.returncode, done.stderr) == (0, "") and done.stdout.startswith("[1, 2, 3]")
    assert [s.fence for s in replays(kprof.open(tmp_path / "model.kprof"))] == ["interpreted"] * 2


def test_a_replay_that_is_held_up_by_the_script_does_not_block_the_next():
    step, go, x = kprof.jit(lambda a: a + 1), Signal("go"), Tensor([0])
    step(x)
    Queue("copy").wait(go, 1).copy(x, np.array([5])).submit()
    results = [step(x), step(x)]
    go.set(1)
    assert [result.item() for result in results] == [6, 6]


def test_threads_can_share_a_jit(capture):
    with capture() as run:
        step, found = kprof.jit(lambda x: (x * 2).sum()), {}

        def work(base):
            found[base] = [step(Tensor(np.full(8, base + at))).item() for at in range(10)]

        threads = [threading.Thread(target=work, args=(base,)) for base in (0, 100, 200)]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
    assert found == {base: [16 * (base + at) for at in range(10)] for base in (0, 100, 200)}
    assert len(replays(run.trace)) == 29


def test_a_jit_follows_the_script_into_another_run_and_survives_an_error(capture):
    w = Tensor([3])
    step = kprof.jit(lambda x: x.reshape(1) * w)
    for options in ({}, {"values": False}, {}):
        with capture(**options), warnings.catch_warnings(action="error"):
            with pytest.raises(ValueError, match="cannot reshape"):
                step(Tensor([1, 2]))
            assert [step(Tensor([at])).item() for at in range(3)] == [0, 3, 6]
