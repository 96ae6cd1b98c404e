import numpy as np
import pytest

import kprof
from kprof import Tensor
from kprof.engine.library.indexed import checked, gather_elements, index_put, index_rules, scatter_elements
from kprof.engine.library.padding import pad
from kprof.trace.spans import Kind

UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).choice([-2, -1, 1, 2], shape).astype(np.float32)


def combined(x, key, values, reduce):
    result = x.copy()
    UFUNCS[reduce].at(result, key, values)
    return result


@pytest.mark.parametrize(("reduce", "width"), [("sum", 3), ("sum", 300), ("max", 3), ("prod", 300)])
def test_repeated_rows_are_all_combined(each_way, reduce, width):
    x, rows, values = numbers(5, width), np.array([[4, 0, 4], [-1, 2, 0]]), numbers(2, 3, width, seed=1)
    with each_way:
        given = Tensor(x)
        got = index_put(given, Tensor(rows), Tensor(values), reduce).numpy()
        np.testing.assert_array_equal(given.numpy(), x)
    np.testing.assert_array_equal(got, combined(x, rows, values, reduce))


def test_an_index_that_is_broadcast_counts_each_time(each_way):
    with each_way:
        counts = scatter_elements(Tensor.zeros(3, "i32"), Tensor([1]).broadcast_to(700), 1, 0, "sum")
        assert counts.tolist() == [0, 700, 0]


@pytest.mark.parametrize("reduce", [None, "sum", "min"])
def test_any_key_of_numpys_puts_what_numpy_puts(capture, reduce):
    x, first, second = numbers(4, 300, 5), np.array([3, 0, 3]), np.array([[1], [4]])
    keys = [
        (first, slice(None, None, -1), second),
        (slice(1, 3), ..., first),
        (2, slice(None), first),
        (slice(None, None, 2), 7),
        (x[:, 0, 0] > 0, None),
        (first[:0],),
    ]
    with capture():
        for key in keys:
            values, wanted = numbers(*x[key].shape, seed=1), x.copy()
            wanted[key] = values
            got = index_put(Tensor(x), key, Tensor(values), reduce).numpy()
            np.testing.assert_array_equal(got, wanted if reduce is None else combined(x, key, values, reduce))
            np.testing.assert_array_equal(Tensor(x)[key].numpy(), x[key])


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_elements_are_picked_from_the_corner_that_the_index_covers(capture, axis):
    x, updates = numbers(4, 5, 6).transpose(1, 0, 2), numbers(4, 4, 4, seed=1)
    index = np.random.default_rng(0).integers(0, 4, (3, 2, 4))
    key = list(np.indices(index.shape))
    key[axis] = index
    with capture():
        given = Tensor(x.transpose(1, 0, 2)).transpose(1, 0, 2)
        np.testing.assert_array_equal(gather_elements(given, Tensor(index), axis).numpy(), x[*key])
        got = scatter_elements(given, Tensor(index), Tensor(updates), axis, "sum").numpy()
        np.testing.assert_array_equal(got, combined(x, tuple(key), updates[:3, :2], "sum"))
        with pytest.raises(ValueError, match=r"shape \(7, 7, 7\) does not fit shape \(5, 4, 6\)"):
            gather_elements(given, Tensor.zeros((7, 7, 7), "i64"), axis)


def test_half_floats_add_up_in_f32(capture):
    with capture():
        assert index_put(Tensor.zeros(1, "bf16"), Tensor.zeros(1024, "i64"), 1.0, "sum").item() == 1024


@pytest.mark.parametrize("tile_values", [False, True])
@pytest.mark.parametrize("place", [Tensor.replicate, Tensor.shard, lambda x: x.shard(1)])
def test_each_update_counts_once_however_the_target_lies(capture, place, tile_values):
    x, rows, values = numbers(8, 12), np.array([7, 0, 7, 3, 3, 3]), numbers(6, 12, seed=1)
    with capture(tile_values=tile_values):
        got = index_put(place(Tensor(x)), Tensor(rows).replicate(), place(Tensor(values)), "sum").numpy()
    np.testing.assert_array_equal(got, combined(x, rows, values, "sum"))


def test_combining_reads_each_row_before_it_writes_it(capture):
    moved = {}
    for reduce in (None, "sum"):
        with capture() as run:
            index_put(Tensor(numbers(9, 64)), Tensor([1, 5]), 1.0, reduce).numpy()
        rows = run.trace.detail(run.trace.kernels[-1])
        moved[reduce] = rows[rows["kind"] == Kind.READ]["bytes"].sum()
    assert moved["sum"] - moved[None] == 2 * 64 * 4


def fault_of(recording, compute):
    with pytest.raises(kprof.OutOfBounds) as caught, recording:
        compute().realize()
    return caught.value


def test_rules_refuse_a_negative_index_and_name_their_op(each_way, this_line):
    def compute():
        with index_rules("embedding", negative=False):
            rows = Tensor(numbers(4, 3))[Tensor([1, 0]) - 1]
        return rows.exp().sum()

    fault = fault_of(each_way, compute)
    assert fault.op == "embedding"
    assert str(fault).startswith("embedding: index -1 is out of bounds for an axis of size 4, at test_indexed.py:")
    assert fault.sources[0][1] == this_line() - 6


def test_rules_end_with_their_block_and_may_allow_negative_indexes(capture):
    with capture():
        with index_rules("embedding", negative=False):
            x, last = Tensor([1, 2, 3]), Tensor([-1])
            with index_rules("index", negative=True):
                assert x[last].tolist() == [3]
        assert x[last].tolist() == [3]


def test_a_check_passes_its_value_on_or_faults(each_way):
    def compute():
        x = Tensor([1.0, 2.0, 3.0])
        assert (checked(x, x < 4, "loss", "too large") * 2).tolist() == [2, 4, 6]
        return checked(x, x < 3, "loss", "too large") * 2

    fault = fault_of(each_way, compute)
    assert (fault.op, str(fault).split(", at")[0]) == ("loss", "loss: too large")


@pytest.mark.parametrize("values", [True, False], ids=["values", "no-values"])
@pytest.mark.parametrize(
    "use",
    [
        lambda x, ids: x[ids].sum(),
        lambda x, ids: x[ids][0] + 1,  # which needs none of the bad row
        lambda x, ids: index_put(x, ids, 1.0, "sum"),
        lambda x, ids: checked(x[:2, 0], ids < 4, "op", "too large")[:1] + 1,
        lambda x, ids: checked(x.sum(), ids < 4, "op", "too large"),
    ],
)
def test_a_bad_index_that_is_computed_faults_wherever_it_is_fused(capture, use, values):
    def compute(last):
        with index_rules("op", negative=False):
            return use(Tensor(numbers(4, 3)), Tensor([0, last - 1]) + 1)

    with capture(values=values):
        compute(3).realize()
    assert fault_of(capture(values=values), lambda: compute(4)).op == "op"


def test_a_padded_update_leaves_room_for_what_it_is_combined_with(capture):
    inner, rows = numbers(3, 1, 40).astype(np.float64), np.array([4, 0, 4, 1, 1])
    with capture({"pe.scratchpad": "512 B"}):
        x = pad(Tensor(inner), [(1, 1)] * 3)
        got = index_put(x, Tensor(rows), x, "max").numpy()
    np.testing.assert_array_equal(got, combined(np.pad(inner, 1), rows, np.pad(inner, 1), "max"))
