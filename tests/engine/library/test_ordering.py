import numpy as np
import pytest

from kprof import Tensor
from kprof.engine.core.dtypes import as_dtype
from kprof.engine.library.ordering import sort, topk


def order_of(x, axis, descending):
    """NumPy's stable sort only rises; from the other end, it falls with equal elements in their order."""
    x = x.astype(np.float32) if x.dtype.name == "bfloat16" else x
    if not descending:
        return x.argsort(axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, kind="stable"), axis)


def check(found, x, axis, order):
    values, indexes = found
    np.testing.assert_array_equal(indexes.numpy(), order, strict=True)
    assert values.numpy().tobytes() == np.take_along_axis(x, order, axis).tobytes()


@pytest.mark.parametrize("name", ["bool", "i8", "u32", "i32", "u64", "i64", "f16", "bf16", "f32", "f64"])
def test_a_sort_is_stable_over_the_whole_range_of_its_type(capture, name):
    rng, dtype = np.random.default_rng(0), as_dtype(name)
    pool = rng.integers(0, 2 if name == "bool" else 256, 24 * dtype.itemsize, np.uint8).view(dtype.dtype)
    if dtype.kind == "f":
        pool[:6] = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    elif name != "bool":
        pool[:4] = [np.iinfo(pool.dtype).min, np.iinfo(pool.dtype).max, 0, 1]
    x = rng.choice(pool, (90, 2))
    with capture(), np.errstate(invalid="ignore"):
        for descending in (False, True):
            check(sort(Tensor(x), 0, descending), x, 0, order_of(x, 0, descending))


@pytest.mark.parametrize("length", [33, 54, 127, 128, 300])
def test_rows_that_no_pe_can_hold_are_sorted(capture, length):
    """A fixed network that sorts zeros and ones in any proportion sorts anything."""
    rng = np.random.default_rng(length)
    x = (rng.random((12, length)) < np.linspace(0, 1, 12)[:, None]).astype(np.int32)
    x[0], x[-1] = np.arange(length)[::-1], rng.permutation(length)
    with capture({"pe.scratchpad": "1 KiB" if length > 64 else "512 B"}):
        check(sort(Tensor(x), -1), x, -1, order_of(x, -1, False))


def test_topk_takes_the_first_of_equals(each_way):
    x = np.random.default_rng(0).integers(0, 500, (2, 2100)).astype(np.float32)
    with each_way:
        check(topk(Tensor(x), 9, 1), x, 1, order_of(x, 1, True)[:, :9])


@pytest.mark.parametrize("k", [0, 1, 30, 100])
def test_the_smallest_k_are_the_start_of_the_sort(capture, k):
    x = np.random.default_rng(0).integers(-(2**40), 2**40, 100)
    with capture({"pe.scratchpad": "1 KiB"}):
        check(topk(Tensor(x), k, 0, largest=False), x, 0, order_of(x, 0, False)[:k])


def test_a_vocabulary_takes_few_kernels(capture):
    x = np.random.default_rng(0).normal(size=(1, 50_257)).astype(np.float32)
    for function, count, most in [(lambda x: sort(x, 1, True), None, 10), (lambda x: topk(x, 50, 1), 50, 7)]:
        with capture() as run:
            check(function(Tensor(x)), x, 1, order_of(x, 1, True)[:, :count])
        assert len(run.trace.kernels) <= most


def test_there_may_be_nothing_to_sort_but_not_too_little_to_choose_from(capture):
    with capture():
        assert [part.tolist() for part in sort(Tensor(2.5), 0)] == [2.5, 0]
        assert [part.numpy().shape for part in sort(Tensor.empty((3, 0)), 1)] == [(3, 0), (3, 0)]
        with pytest.raises(ValueError, match=r"topk: shape \(3,\) does not have 4 elements"):
            topk(Tensor([1, 2, 3]), 4, 0)
