"""Arithmetic, logic, casts and activations."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from kprof.engine.core.dtypes import F64, DType
from kprof.engine.frontends.onnx.ops.arrays import apply, cast, dtype, filled, widened
from kprof.engine.frontends.onnx.ops.table import Data, Single, op
from kprof.engine.library import elementwise, indexed
from kprof.engine.tensor.tensor import Tensor

_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log Log1p Mul Neg Round Sigmoid "
    "Sign Sin Sinh Sqrt Sub Tan Tanh And Or Xor Not"
)
_PLAIN = {name: name.lower() for name in _SAME_NAME.split()} | {
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "BitwiseNot": "not",
    "Equal": "eq",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Less": "lt",
    "LessOrEqual": "le",
    "Where": "where",
}


def _plain(name: str) -> Callable[..., Any]:
    def compute(*operands: Data) -> Any:
        return cast(apply(name, *operands), operands[0].dtype) if name == "erf" else apply(name, *operands)

    return compute


def _chained(name: str) -> Callable[..., Any]:
    def compute(*operands: Data) -> Any:
        return cast(functools.reduce(functools.partial(apply, name), map(widened, operands)), operands[0].dtype)

    return compute


for _name, _core in _PLAIN.items():
    op(_name, label="")(_plain(_core))
for _name, _core in {"Max": "maximum", "Min": "minimum", "Sum": "add"}.items():
    op(_name, label="")(_chained(_core))


@op("Mean")
def mean(*operands: Tensor) -> Any:
    return cast(functools.reduce(Tensor.__add__, map(widened, operands)) / len(operands), operands[0].dtype)


@op("Div")
def divide(a: Data, b: Data) -> Any:
    if dtype(a).kind == "f":
        return apply("div", a, b)
    b = _divisor(b, "Div")
    return elementwise.divide_toward_zero(a, b) if isinstance(a, Tensor) else (a - np.fmod(a, b)) // b


@op("Mod")
def modulo(a: Data, b: Data, *, fmod: Literal[0, 1] = 0) -> Any:
    return apply("fmod" if fmod else "mod", a, b if dtype(b).kind == "f" else _divisor(b, "Mod"))


def _divisor(b: Any, name: str) -> Any:
    message = "an integer is divided by zero"
    if isinstance(b, Tensor):
        return indexed.checked(b, b != 0, name, message)
    if not np.all(b):
        raise ZeroDivisionError(message)
    return b


@op("Reciprocal", label="div")
def reciprocal(x: Data) -> Any:
    return cast(1 / x, x.dtype)


@op("Pow")
def power(x: Data, y: Single) -> Any:
    if isinstance(x, Tensor) and not isinstance(y, Tensor):
        x = x.broadcast_to(np.broadcast_shapes(x.shape, y.shape))
        if x.dtype.kind == "f":
            return cast(widened(x) ** float(y.item()), x.dtype)  # a square or a cube becomes a product
        y = filled((), y.item(), dtype(y))
    if dtype(x).kind == "f":
        wide = widened(x)
        return cast(apply("pow", wide, cast(y, wide.dtype)), x.dtype)
    if dtype(y).kind == "f":
        return cast(apply("pow", cast(x, F64), cast(y, F64)), x.dtype)
    # A negative power of an integer is a fraction, and so 0, unless the integer is 1 or -1. That of 0 divides by it.
    size = _divisor(apply("where", y < 0, abs(x), 1), "Pow")
    whole = apply("pow", x, cast(apply("where", y < 0, y & 1, y), x.dtype))
    return apply("where", size != 1, 0, whole)


@op("BitShift")
def bit_shift(x: Data, y: Data, *, direction: Literal["LEFT", "RIGHT"]) -> Any:
    return apply("shl" if direction == "LEFT" else "shr", x, y)


@op("IsInf", label="isinf")
def is_infinite(x: Data, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return apply("isinf", x) & (((x < 0) & bool(detect_negative)) | ((x > 0) & bool(detect_positive)))


@op("Clip")
def clip(x: Data, min: Data = None, max: Data = None) -> Any:
    for name, bound in (("maximum", min), ("minimum", max)):
        if bound is not None:
            x = apply(name, x, bound if isinstance(bound, float) else bound.reshape(()))
    return x


# `saturate` and `round_mode` only concern 8-bit floats, which are refused as dtypes.


@op("Cast", label="", oldest=6)
def cast_to(x: Data, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Any:
    return cast(x, to)


@op("CastLike", label="")
def cast_like(x: Data, like: Any, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return cast(x, like.dtype)


@op("BitCast", label="")
def bit_cast(x: Tensor, *, to: DType) -> Tensor:
    return elementwise.bitcast(x, to)


@op("Dropout", oldest=7)
def dropout(x: Any, ratio: float = 0.5, training_mode: int = 0, *, seed: int = 0, version: int) -> list[Any]:
    if training_mode and ratio:
        raise NotImplementedError("Dropout in training mode is not supported, as it draws random numbers")
    return [x, np.broadcast_to(np.ones((), bool if version >= 10 else x.dtype.dtype), x.shape)]


# Activations


def _softplus(x: Tensor) -> Any:
    return x.maximum(0) + apply("log1p", (-abs(x)).exp())


def _elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return (x < 0).where(alpha * apply("expm1", x), x)


def _hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (alpha * x + beta).clip(0, 1)


#: Each takes a float tensor, and then its attributes.
ACTIVATIONS: dict[str, Any] = {
    "Celu": lambda x, alpha=1.0: x.maximum(0) + (alpha * apply("expm1", x / alpha)).minimum(0),
    "Elu": _elu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6),
    "LeakyRelu": lambda x, alpha=0.01: (x < 0).where(alpha * x, x),
    "Mish": lambda x: x * _softplus(x).tanh(),
    "Selu": lambda x, alpha=1.67326319217681884765625, gamma=1.05070102214813232421875: gamma * _elu(x, alpha),
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Swish": lambda x, alpha=1.0: x * (alpha * x).sigmoid(),
    "ThresholdedRelu": lambda x, alpha=1.0: (x > alpha).where(x, 0),
}


def _activation(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def compute(x: Tensor, **attributes: float) -> Any:
        return cast(function(widened(x), **attributes), x.dtype)

    return compute


for _name, _function in ACTIVATIONS.items():
    op(_name, oldest=6 if _name in ("Elu", "HardSigmoid", "LeakyRelu", "Selu") else 1)(_activation(_function))


@op("Relu")
def relu(x: Data) -> Any:
    return cast(apply("maximum", x, 0), x.dtype)


@op("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return x.gelu(approximate)


@op("PRelu", label="prelu", oldest=7)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return (x < 0).where(x * slope.broadcast_to(x.shape), x)


@op("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Any:
    return cast((x < -lambd).where(x + bias, (x > lambd).where(x - bias, 0)), x.dtype)
