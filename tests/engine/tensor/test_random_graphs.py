"""Seeded random programs of ops, views, writes and reads, run side by side on NumPy."""

import os

import numpy as np
import pytest

import kprof
from kprof import Tensor

SEEDS = range(int(os.environ.get("KPROF_SEEDS", 24)))


class Twins:
    """A pool of arrays and the tensors that should equal them. Views share storage on both sides."""

    def __init__(self, seed, dtype):
        self.rng = np.random.default_rng(seed)
        self.dtype = dtype
        self.pool = []
        for _ in range(2):
            self.fresh()

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def array(self, shape):
        return self.rng.integers(-4, 5, shape).astype(self.dtype)

    def add(self, array, tensor, owns=True):
        assert tensor.shape == np.shape(array)
        assert tensor.dtype == array.dtype
        # kprof's results are row-major, and NumPy's follow their inputs; that decides what can be viewed.
        if np.size(array) and np.size(array) < 3000 and np.abs(array.astype(float)).max() < 1e6:
            self.pool.append((np.array(array, order="C") if owns else array, tensor))

    def both(self, function, *pairs, owns=True):
        self.add(function(*(a for a, _ in pairs)), function(*(t for _, t in pairs)), owns)

    def like(self, shape):
        """Something that broadcasts to `shape`: often a member of the pool, so that it may alias."""
        fitting = [pair for pair in self.pool if pair[0].ndim <= len(shape) and _broadcasts(pair[0].shape, shape)]
        if fitting and self.rng.random() < 0.7:
            return self.pick(fitting)
        array = self.array([n if self.rng.random() < 0.7 else 1 for n in shape[self.rng.integers(len(shape) + 1) :]])
        return array, Tensor(array)

    def key(self, shape, arrays=False):
        key = []
        for n in shape:
            start, stop = sorted(map(int, self.rng.integers(0, n + 1, 2)))
            options = [slice(None), slice(None), slice(start, stop + 1), slice(None, None, self.pick([-1, 2, -3]))]
            options.append(int(self.rng.integers(-n, n)))
            if arrays and n >= 2:
                options += [self.rng.permutation(n)[:2] - self.pick([0, n])] * 2
            key.append(self.pick(options))
            if self.rng.random() < 0.1:
                key.append(None)
        return (*key, ...)

    # Steps

    def fresh(self):
        shape = [self.pick([1, 2, 3, 4, 6, 6, 17, 40]) for _ in range(self.rng.integers(1, 4))]
        kind = self.rng.integers(5)
        if kind == 0:
            self.add(np.full(shape, 3, self.dtype), Tensor.full(shape, 3, self.dtype))
        elif kind == 1:
            self.add(np.arange(2, 14, dtype=self.dtype), Tensor.arange(2, 14, dtype=self.dtype))
        else:
            array = self.array(shape)
            self.add(array, Tensor(array))
        if not self.pool:
            self.fresh()

    def unary(self):
        functions = [lambda x: -x, abs, lambda x: x * 2 + 1, lambda x: np.maximum(x, 0), lambda x: x.copy()]
        functions += [
            lambda x: (x > 0).astype(self.dtype),
            lambda x: x % 3,
            lambda x: x.astype("int32").astype(x.dtype),
        ]
        self.both(self.pick(functions), self.pick(self.pool))

    def binary(self):
        x = self.pick(self.pool)
        functions = [np.add, np.subtract, np.multiply, np.minimum, lambda a, b: np.where(a > b, a, b * 2)]
        self.both(self.pick(functions), *[x, self.like(x[0].shape)][:: self.pick([1, -1])])

    def reduce(self):
        x = self.pick(self.pool)
        axis = tuple(at for at in range(x[0].ndim) if self.rng.random() < 0.5)
        name, keepdims = self.pick(["sum", "max", "min"]), self.pick([False, True])
        self.both(lambda a: getattr(a, name)(axis=axis, keepdims=keepdims), x)

    def normalise(self):
        x = self.pick(self.pool)
        axis = tuple(at for at in range(x[0].ndim) if self.rng.random() < 0.5)

        def function(a):
            shifted = a - a.max(axis=axis, keepdims=True)
            return shifted * 2 - shifted.sum(axis=axis, keepdims=True)

        self.both(function, x)

    def argmax(self):
        x = self.pick(self.pool)
        axis = self.pick([None, *range(x[0].ndim)])
        self.both(lambda a: a.argmax(axis=axis).astype(self.dtype), x)

    def matmul(self):
        x = self.pick(self.pool)
        if x[0].ndim:
            depth = x[0].shape[-1]
            other = self.array(self.pick([(depth,), (depth, 5), (*x[0].shape[:-2], depth, 3)]))
            self.both(lambda a, b: a @ b + 1, x, (other, Tensor(other)))
        if x[0].ndim > 1:
            self.both(lambda a: a @ a.mT, x)

    def view(self):
        x = self.pick(self.pool)
        key, order = self.key(x[0].shape), tuple(map(int, self.rng.permutation(x[0].ndim)))
        self.both(self.pick([lambda a: a[key], lambda a: a.transpose(order)]), x, owns=False)

    def reshape(self):
        x = self.pick(self.pool)
        factor = self.pick([n for n in (1, 2, 3, 4, 6) if x[0].size % n == 0])
        shape = self.pick([(-1,), (factor, -1), (-1, factor), (1, -1, factor)])
        self.both(lambda a: a.reshape(shape), x, owns=False)

    def broadcast(self):
        x = self.pick(self.pool)
        self.both(lambda a: np.broadcast_to(a, (3, *a.shape)).sum(axis=self.rng.integers(1)), x)

    def gather(self):
        x = self.pick(self.pool)
        key = self.key(x[0].shape, arrays=True)
        on_device = tuple(Tensor(k) + 0 if isinstance(k, np.ndarray) else k for k in key)
        self.add(x[0][key], x[1][self.pick([key, on_device])], owns=any(isinstance(k, np.ndarray) for k in key))

    def concatenate(self):
        x = self.pick(self.pool)
        if x[0].ndim:
            axis = int(self.rng.integers(x[0].ndim))
            self.both(lambda a: np.concatenate([a, a * 2, a], axis=axis), x)

    def write(self):
        array, tensor = self.pick(self.pool)
        key = self.key(array.shape, arrays=self.rng.random() < 0.3)
        value, given = self.pick([self.like(array[key].shape), (2, 2)])
        array[key], tensor[key] = np.copy(value), given

    def write_in_place(self):
        array, tensor = self.pick(self.pool)
        key = self.key(array.shape)
        value, given = self.like(array[key].shape)
        if self.rng.random() < 0.5:
            array[key] -= np.copy(value)
            tensor[key] -= given
        else:
            array += 1
            tensor += 1

    def write_masked(self):
        array, tensor = self.pick(self.pool)
        if array.ndim:
            array[array > 1] = -1
            tensor[tensor > 1] = -1

    def spread(self):
        array, tensor = self.pick(self.pool)
        axis = int(self.rng.integers(-1, array.ndim))
        self.add(array, tensor.replicate() if axis < 0 else tensor.shard(axis))

    def drop(self):
        if len(self.pool) > 2:
            del self.pool[self.rng.integers(len(self.pool))]

    def realize(self):
        self.pick([self.pick(self.pool)[1].realize, self.read, self.read, kprof.synchronize])()

    def read(self):
        array, tensor = self.pick(self.pool)
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)

    def run(self, steps, spread=0):
        actions = [self.fresh, self.argmax, self.broadcast, self.concatenate, self.write_masked, self.realize]
        actions += [self.unary, self.reduce, self.normalise, self.matmul, self.reshape, self.gather] * 2
        actions += (
            [self.binary, self.view, self.write, self.write_in_place] * 3 + [self.drop] * 8 + [self.spread] * spread
        )
        for _ in range(steps):
            self.pick(actions)()
        for at in self.rng.permutation(len(self.pool)):
            np.testing.assert_array_equal(self.pool[at][1].numpy(), self.pool[at][0], strict=True)


def _broadcasts(shape, to):
    return all(n in (1, m) for n, m in zip(shape[::-1], to[::-1], strict=False))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("tile_values", "scratchpad"), [(False, "1 MiB"), (True, "1 MiB"), (True, "512 B")], ids=["whole", "tiles", "tiny"]
)
def test_random_graphs_equal_numpy(capture, seed, tile_values, scratchpad):
    # Small integers keep every sum exact, in floats too, so the order of summing cannot hide or fake a fault.
    with capture({"pe.scratchpad": scratchpad}, tile_values=tile_values):
        Twins(seed, [np.float64, np.int64][seed % 2]).run(40)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs_of_sharded_and_replicated_tensors_equal_numpy(capture, seed):
    with capture({"chips": 1 + seed % 3, "cubes": 2 + seed % 2, "pes": 1}, tile_values=seed % 4 < 2):
        Twins(seed, [np.float64, np.int64][seed % 2]).run(40, spread=12)
