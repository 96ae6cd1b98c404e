import math

import numpy as np
import pytest

from kprof import Tensor
from kprof.engine.core.dtypes import as_dtype
from kprof.engine.library.elementwise import apply, bitcast, divide_toward_zero

FORMULAS = {
    **{name: getattr(math, name) for name in ("trunc", "log1p", "expm1", "log2", "exp2", "tan", "sinh", "cosh")},
    **{name: getattr(math, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh", "erfc", "isinf")},
    **{name: getattr(math, name) for name in ("atan2", "fmod", "copysign")},
    "round": round,
}


def test_each_function_is_the_one_of_its_name(capture):
    with capture():
        for name, formula in FORMULAS.items():
            domains = {"acosh": [1.5, 2.5], "log2": [0.3, 2.5], "round": [-0.5, 1.5, 2.5], "isinf": [1.0, -math.inf]}
            x = domains.get(name, [-0.7, 0.4])
            operands = [x, [0.3, -0.3]] if name in ("atan2", "fmod", "copysign") else [x]
            got = apply(name, *map(Tensor, operands)).tolist()
            assert got == pytest.approx(list(map(formula, *operands)), rel=1e-14), name


def test_a_bitcast_keeps_every_bit(each_way):
    data = np.random.default_rng(0).integers(0, 256, 8 * 512, np.uint8)
    data[:8] = [1, 0, 128, 127, 1, 124, 240, 255]  # signalling NaNs
    with each_way:
        for source, target in [("f32", "i32"), ("u64", "f64"), ("f16", "bf16"), ("i8", "u8")]:
            got = bitcast(Tensor(data.view(as_dtype(source).dtype))[::-1], target)
            assert (got.dtype, got.numpy()[::-1].tobytes()) == (target, data.tobytes())
        with pytest.raises(TypeError, match="f32 and i64 differ in size"):
            bitcast(Tensor.ones(2), "i64")


def test_integers_divide_toward_zero(capture):
    a, b = [7, -7, 7, -7, -6, 2**63 - 1, -(2**63)], [2, 2, -2, -2, 3, -2, 3]
    with capture():
        got = divide_toward_zero(Tensor(a), Tensor(b)).tolist()
    assert got == [abs(x) // abs(y) * (1 if x * y > 0 else -1) for x, y in zip(a, b, strict=True)]
