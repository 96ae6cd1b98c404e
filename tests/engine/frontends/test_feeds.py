import numpy as np
import pytest

from kprof.engine.core.dtypes import BF16, BOOL, F16, F32, I32, I64, U8
from kprof.engine.frontends.feeds import make_feeds
from kprof.engine.frontends.model import Dim, Input, ModelError

BATCH, LENGTH = Dim("batch", 1, 8), Dim("length")
INPUTS = [
    Input("x", F32, (BATCH, LENGTH, 4)),
    Input("pairs", I64, (Dim("batch", 1, 8, scale=2, offset=1),)),
    Input("bias", F32, (4,), optional=True),
]


def shapes(feeds):
    return {name: array.shape for name, array in feeds.arrays.items()}


def test_dimensions_are_bound_by_inputs_by_name_and_by_axis():
    wanted = {"x": (3, 5, 4), "pairs": (7,)}
    assert shapes(make_feeds(INPUTS, {"x": np.zeros((3, 5, 4), np.float32)}, {})) == wanted
    assert shapes(make_feeds(INPUTS, {"pairs": np.zeros(7, np.int64)}, {"length": 5})) == wanted
    assert shapes(make_feeds(INPUTS, {}, {"batch": 3, "x.1": 5})) == wanted
    assert shapes(make_feeds(INPUTS, {}, {"pairs.0": 7, "length": 5})) == wanted


@pytest.mark.parametrize(
    ("given", "dims", "words"),
    [
        ({"y": np.zeros(1)}, {}, "no input called 'y'"),
        ({}, {"rows": 1}, "no dimension called 'rows'; it has batch, length"),
        ({}, {}, "dimensions batch, length are unbound; give --dim batch=N --dim length=N"),
        ({}, {"batch": 9}, "makes batch 9, but it must be from 1 to 8"),
        ({}, {"batch": 1, "length": 10**17}, "too large"),
        ({"x": np.zeros((1, 1, 4))}, {}, r"dtype f64 \(float64\), not f32 \(float32\)"),
        ({"x": np.array(["a"])}, {}, "dtype str32"),
        ({"x": np.zeros((1, 4), np.float32)}, {}, "rank is 2 and not 3"),
        ({"x": np.zeros((1, 1, 5), np.float32)}, {}, "axis 2 must be 4"),
        ({"x": np.zeros((2, 1, 4), np.float32)}, {"batch": 3}, "batch 2, but --dim batch=3 makes it 3"),
        ({"pairs": np.zeros(6, np.int64)}, {}, r"6 is not 2\*batch\+1"),
    ],
)
def test_a_refusal_names_the_cause_and_what_the_model_expects(given, dims, words):
    with pytest.raises(ModelError, match=words) as refusal:
        make_feeds(INPUTS, given, dims)
    assert "x: f32[batch, length, 4]" in str(refusal.value) and "batch is from 1 to 8" in str(refusal.value)


def test_generated_inputs_are_usable_as_what_their_names_say():
    kinds = {"pixels": F16, "input_ids": I64, "attention_mask": I32, "position_ids": I64, "token_type_ids": I64}
    kinds |= {"image": U8, "keep_mask": BOOL, "transposed": I64}
    feeds = make_feeds([Input(name, dtype, (2, 500)) for name, dtype in kinds.items()], {}, {})
    made = feeds.arrays
    assert {name: array.dtype for name, array in made.items()} == {name: kind.dtype for name, kind in kinds.items()}
    assert abs(made["pixels"].mean()) < 0.1 and 0.9 < made["pixels"].std() < 1.1
    assert made["attention_mask"].all() and made["keep_mask"].all() and not made["token_type_ids"].any()
    assert made["position_ids"].tolist() == [list(range(500))] * 2
    assert set(made["input_ids"].flat) == set(made["transposed"].flat) == {0, 1} and made["image"].max() > 200
    assert "generated from seed 0" in feeds.notes[0] and "pixels: f16[2, 500]" in feeds.notes[0]


def test_a_generated_input_does_not_depend_on_the_others():
    inputs = [Input("a", F32, (3,)), Input("b", F32, (3,)), Input("scalar", F32, ())]
    alone, beside = make_feeds(inputs, {}, {}).arrays, make_feeds(inputs, {"a": np.ones(3, np.float32)}, {}).arrays
    assert alone["b"].tolist() == beside["b"].tolist() != alone["a"].tolist() and alone["scalar"].shape == ()


def test_an_example_gives_the_sizes_and_the_integers():
    rows = Dim("rows", example=3)
    inputs = [Input("ids", I64, (rows,), np.array([70, 50, 60])), Input("x", F32, (rows,), np.zeros(3, np.float32))]
    feeds = make_feeds(inputs, {}, {})
    assert feeds.arrays["ids"].tolist() == [70, 50, 60] and feeds.arrays["x"].all()
    assert "rows=3" in feeds.notes[0] and "example" in feeds.notes[2]
    assert set(make_feeds(inputs, {}, {"rows": 99}).arrays["ids"].flat) == {50, 60, 70}


def test_arrays_are_taken_however_numpy_stored_them():
    values = np.array([[1.5, -2], [3, 256]], np.float32)
    stored = [(F32, values.astype(">f4")), (F32, np.asfortranarray(values)), (BF16, values)]
    for dtype, array in [*stored, (BF16, values.astype(BF16.dtype).view("V2"))]:
        fed = make_feeds([Input("x", dtype, None)], {"x": array}, {}).arrays["x"]
        assert fed.dtype == dtype.dtype and fed.flags.c_contiguous and fed.tolist() == values.tolist()
