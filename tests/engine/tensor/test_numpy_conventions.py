import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest

import kprof
from kprof import Tensor

pytestmark = pytest.mark.filterwarnings("ignore:divide by zero")

BF16 = ml_dtypes.bfloat16
DTYPES = [
    np.float32,
    np.float16,
    np.float64,
    np.int8,
    np.int16,
    np.int32,
    np.int64,
    np.uint8,
    np.uint32,
    np.uint64,
    np.bool_,
]
RNG = np.random.default_rng(0)


def sample(shape, dtype):
    return (RNG.random(shape) * 6 + 0.5).astype(dtype) if dtype is not np.bool_ else RNG.random(shape) < 0.5


def assert_same(tensor, expected, rtol=1e-6):
    assert isinstance(tensor, Tensor)
    got = tensor.numpy()
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(got.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=rtol)


@pytest.mark.parametrize("op", ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "eq", "and_", "xor"])
def test_binary_ops_have_numpys_types_and_values(op):
    function = getattr(operator, op)
    pairs = list(itertools.product(DTYPES, [*DTYPES[::2], 3, 2.5, True, np.float32(2)]))
    for left, right in pairs:
        a, b = sample((2, 3), left), sample(3, right) if isinstance(right, type) else right
        try:
            with np.errstate(all="ignore"):
                expected = function(a, b)
        except TypeError:
            with pytest.raises(TypeError):
                function(Tensor(a), Tensor(b) if isinstance(b, np.ndarray) else b)
        else:
            assert_same(function(Tensor(a), Tensor(b) if isinstance(b, np.ndarray) else b), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32, BF16])
@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "sin", "cos", "tanh", "abs", "floor", "sign"])
def test_unary_ops_equal_numpys(name, dtype):
    x = sample((4, 5), dtype)
    assert_same(getattr(Tensor(x), name)(), getattr(np, name)(x))


def test_functions_that_numpy_lacks_follow_their_formulas():
    x = np.concatenate([np.linspace(-6, 6, 241), [1e-6, -1e-20]]).astype(np.float32)
    wide, erf = x.astype(np.float64), np.vectorize(math.erf)
    np.testing.assert_allclose(Tensor(x).erf().numpy(), erf(wide), rtol=1e-6)
    assert_same(Tensor(x).sigmoid(), (1 / (1 + np.exp(-wide))).astype(np.float32))
    assert_same(Tensor(x).silu(), (wide / (1 + np.exp(-wide))).astype(np.float32))
    assert_same(Tensor(x).gelu(), (wide * (1 + erf(wide / 2**0.5)) / 2).astype(np.float32))
    assert_same(Tensor(x).gelu("tanh"), (wide * (1 + erf(wide / 2**0.5)) / 2).astype(np.float32), rtol=1e-3)
    assert_same(Tensor(x).clip(-1, 2), x.clip(-1, 2))
    assert_same(Tensor(x).relu(), x * (x > 0))
    assert_same(Tensor(x).log_softmax(), (wide - np.log(np.exp(wide).sum())).astype(np.float32))
    assert_same(Tensor(abs(x)).rsqrt(), 1 / np.sqrt(abs(x)))
    for power in (2, 3, 0.5, -1):
        assert_same(Tensor(abs(x)) ** power, abs(x) ** power)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8, np.bool_])
@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "mean", "var", "std", "any", "all", "argmax", "argmin"])
def test_reductions_equal_numpys(name, dtype):
    x = sample((3, 1, 4), dtype)
    axes = [None, 0, 1, -1] + ([] if name.startswith("arg") else [(0, 2), ()])
    for axis, keepdims in itertools.product(axes, [False, True]):
        expected = np.asarray(getattr(x, name)(axis=axis, keepdims=keepdims))
        assert_same(getattr(Tensor(x), name)(axis=axis, keepdims=keepdims), expected, rtol=1e-5)


def test_argmax_takes_the_first_extreme_or_nan():
    x = np.array([[1, 5, 5, 2], [1, np.nan, 9, np.nan]], np.float32)
    assert Tensor(x).argmax(axis=1).tolist() == [1, 1]


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_16_bit_floats_round_after_each_op_and_sum_in_f32(dtype):
    a, b = sample(64, dtype), sample(64, dtype)
    assert_same(Tensor(a) * Tensor(b) + Tensor(a), a * b + a, rtol=0)
    assert (Tensor(a) * 0.1).dtype == dtype
    ones = Tensor(np.ones(4096, dtype))
    assert ones.sum().item() == 4096  # a 16-bit accumulator sticks at 2048 or 256
    assert (ones @ ones).item() == 4096


@pytest.mark.parametrize(
    ("left", "right"),
    [((5,), (5,)), ((4, 5), (5,)), ((5,), (2, 5, 3)), ((2, 1, 4, 5), (3, 5, 6)), ((3, 1), (1, 4)), ((2, 0), (0, 3))],
)
def test_matmul_has_numpys_shapes(left, right):
    a, b = sample(left, np.float32), sample(right, np.float32)
    assert_same(Tensor(a) @ Tensor(b), np.asarray(a @ b), rtol=1e-5)


@pytest.mark.parametrize("tile_values", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16])
def test_softmax_and_layer_norm_follow_their_formulas_on_rows_longer_than_the_scratchpad(capture, dtype, tile_values):
    x, gain = (RNG.standard_normal((5, 700)) * 20).astype(dtype), sample(700, dtype)
    wide = x.astype(np.float64)
    powers = np.exp(wide - wide.max(-1, keepdims=True))
    normed = (wide - wide.mean(-1, keepdims=True)) / np.sqrt(wide.var(-1, keepdims=True) + 1e-5) * gain.astype(float)
    rtol = 4 * float(ml_dtypes.finfo(dtype).eps)
    with capture({"pe.scratchpad": "1 KiB"}, tile_values=tile_values) as run:
        assert_same(Tensor(x).softmax(), (powers / powers.sum(-1, keepdims=True)).astype(dtype), rtol)
        assert_same(Tensor(x).layer_norm(Tensor(gain)), normed.astype(dtype), rtol)
    assert [kernel.name for kernel in run.trace.kernels] == ["softmax", "layer_norm"]


@pytest.mark.parametrize(
    "key",
    [
        (1, ..., None, slice(None, None, -2)),
        (slice(9, 20),),
        ([2, 0], slice(None), [1, -1]),
        (slice(None), [[0], [3]], [1, 2]),
        (0, slice(None), [1, 2]),
        ([0, 1], ..., None, 2),
        (np.array([True, False, True]),),
        (..., np.eye(4, 5, dtype=bool)),
        ([],),
    ],
    ids=str,
)
def test_indexing_and_assignment_equal_numpys(key):
    x = sample((3, 4, 5), np.float32)
    tensor = Tensor(x)
    assert_same(tensor[key], x[key])
    value = sample(x[key].shape, np.float32)
    x[key] = tensor[key] = value
    assert_same(tensor, x)


def test_an_element_is_a_copy_so_that_a_swap_works():
    x = Tensor([1, 2, 3])
    x[0], x[2] = x[2], x[0]
    assert x.tolist() == [3, 2, 1]


def test_numpys_functions_stay_lazy_or_get_the_values():
    x = sample((2, 3), np.float32)
    tensor = Tensor(x)
    for function in (
        np.exp,
        lambda a: x - a,
        lambda a: x.T @ a,
        lambda a: np.stack([a, x], axis=1),
        lambda a: np.where(a > 2, a, 0),
        lambda a: np.split(a, 3, axis=1)[1],
        lambda a: np.take_along_axis(a, np.array([[2], [0]]), 1),
        lambda a: np.take(a, [1, 4]),
        lambda a: np.mean(a, axis=0),
        lambda a: a.T.ravel() + a.flatten(),
        lambda a: np.squeeze(np.expand_dims(a, (0, -1)), 0),
    ):
        assert_same(function(tensor), function(x))
    np.testing.assert_array_equal(np.sort(tensor), np.sort(x))
    with pytest.raises(TypeError, match="cannot write into a tensor"):
        np.copyto(tensor, x)


def test_a_tensor_is_a_snapshot_and_numpy_returns_a_copy():
    array = np.zeros(4, np.float32)
    tensor = Tensor(array)
    array[:] = 1
    tensor.numpy()[:] = 2
    assert tensor.tolist() == [0, 0, 0, 0]


def test_an_op_sees_its_inputs_as_they_were_at_its_line():
    x = Tensor(np.arange(4.0)).realize()
    before = x * 2 + 1
    x[1:] = x[:-1]
    x += 10
    assert (before + x).tolist() == [11, 13, 16, 19]


def test_a_comparison_takes_any_python_integer():
    x = Tensor(np.array([0, 255], np.uint8))
    assert ((x < 300).tolist(), (x > -1).tolist()) == ([True, True], [True, True])
    with pytest.raises(OverflowError):
        x + 300


def test_a_dtype_equals_its_name_and_numpys_type():
    dtype = Tensor.empty(3, "i8").dtype
    assert (dtype, np.dtype(dtype)) == ("i8", np.int8)
    assert dtype == np.int8 and dtype != np.int64


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda x: x + Tensor.zeros((4, 5)), ValueError, r"^add: shapes \(2, 3\) and \(4, 5\) do"),
        (lambda x: x.layer_norm(Tensor.zeros(5)), ValueError, r"^layer_norm: shapes \(2, 3\) and \(5,\) do"),
        (lambda x: Tensor.stack([x, x.T]), ValueError, r"^stack: shapes \(2, 3\) and \(3, 2\)"),
        (lambda x: x @ Tensor.zeros((4, 5)), ValueError, r"\(2, 3\) and \(4, 5\)"),
        (lambda x: Tensor.concatenate([x, Tensor.zeros((4, 5))]), ValueError, r"\(2, 3\) and \(4, 5\)"),
        (lambda x: x.reshape(4, 5), ValueError, r"\(2, 3\) into shape \(4, 5\)"),
        (lambda x: x.__setitem__(..., Tensor.zeros((4, 5))), ValueError, r"\(4, 5\) to shape \(2, 3\)"),
        (lambda x: x[0].__iadd__(x), ValueError, r"\(2, 3\) into shape \(3,\)"),
        (lambda x: x.astype("i32").__itruediv__(2), TypeError, "f64 into a tensor of i32"),
        (lambda x: x[0].broadcast_to((4, 3)).__setitem__(0, 1), ValueError, "broadcast view"),
        (lambda x: x[2], IndexError, "index 2 is out of bounds for axis 0"),
        (lambda x: x[..., [0, -4]], IndexError, "index -4 is out of bounds for axis 1"),
        (lambda x: x[np.array([True])], IndexError, r"mask of shape \(1,\)"),
        (lambda x: x[0, 0, 0], IndexError, "too many indices"),
        (lambda x: x[x], IndexError, "integers or bools"),
        (lambda x: x[1.5], IndexError, "not float"),
        (lambda x: x.sum(axis=2), ValueError, "axis 2 is out of bounds"),
        (lambda x: x[:0].max(), ValueError, "has nothing along"),
        (lambda x: x.astype("f31"), TypeError, "'f31' is not a dtype"),
        (lambda x: x + "1", TypeError, "cannot be made from this str"),
        (lambda x: bool(x), ValueError, "not a single number"),
        (lambda x: Tensor([1j]), TypeError, "complex"),
        (lambda x: Tensor([300], "u8"), OverflowError, "300"),
    ],
)
def test_a_mistake_raises_at_its_line_and_names_the_cause(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(Tensor.zeros((2, 3)))


def test_an_index_on_the_device_that_is_out_of_range_names_its_line_and_spoils_the_result(capture, this_line):
    with capture() as run:
        picked, line = Tensor(np.arange(4.0))[Tensor([1, 7])], this_line()
        with pytest.raises(IndexError, match=f"index 7 is out of bounds for an axis of size 4, at .*:{line}"):
            picked.numpy()
        with pytest.raises(kprof.NoValuesError, match="failed"):
            (picked + 1).numpy()
    assert [finding.kind for finding in run.trace.findings] == ["out-of-bounds"]


def test_a_long_chain_needs_no_recursion():
    x = Tensor(np.zeros(4, np.int32))
    for _ in range(5000):
        x = x + 1
    assert x.tolist() == [5000] * 4


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.clip(x, a_min=1, a_max=3),
        lambda x: x.clip(-1, 300),
        lambda x: np.reshape(x, shape=(3, 2)),
        lambda x: np.sum(x, initial=1),
        lambda x: np.mean(x, 0, "float32"),
        lambda x: np.take(x, np.array([True, False, True])),
        lambda x: np.take(x, 4),
        lambda x: np.take_along_axis(x, np.array([5, 0]), None),
        lambda x: np.split(x, np.array([1, 2]), axis=1)[1],
        lambda x: (Tensor.full if isinstance(x, Tensor) else np.full)((2, 2), [1, 2]),
    ],
)
def test_numpys_less_usual_calls_give_numpys_result(call):
    x = np.arange(6, dtype=np.uint8).reshape(2, 3)
    np.testing.assert_array_equal(np.asarray(call(Tensor(x))), call(x), strict=True)


def test_a_list_is_assigned_in_the_targets_type():
    x = Tensor.zeros(2, "u64")
    x[:] = [2**63 + 1, 1]
    assert (x.tolist(), f"{x[1]:03}") == ([2**63 + 1, 1], "001")
    with pytest.raises(OverflowError):
        x[:] = [1, -1]
