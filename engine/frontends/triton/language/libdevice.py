"""libdevice, as tables. The `fast_` functions are as exact as the others."""

import math
import statistics
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from kprof.engine.core import ops
from kprof.engine.core.dtypes import Array
from kprof.engine.frontends.triton import types
from kprof.engine.frontends.triton.commands import computed
from kprof.engine.frontends.triton.language.arithmetic import cast
from kprof.engine.frontends.triton.language.elementwise import FLOATS, WORDS, abs_, fused, high_product, typed
from kprof.engine.frontends.triton.language.lacking import lacking
from kprof.engine.frontends.triton.running import refusal
from kprof.engine.frontends.triton.types import dtype, float32, float64, int1, int32, int64, uint32, uint64
from kprof.engine.frontends.triton.values import as_tensor, converted, tensor

Compute = Callable[..., Any]
LIBDEVICE: dict[str, Any] = {"abs": abs_}
_NORMAL = statistics.NormalDist()


def _define(
    names: str, op: str, compute: Compute, allowed: tuple[dtype, ...] = FLOATS, result: dtype | None = None
) -> None:
    """`op` is the command that it costs. Its operands are promoted to one type, which must be `allowed`."""
    arity = getattr(compute, "nin", None) or compute.__code__.co_argcount

    def named(name: str) -> Compute:
        def function(*args: Any) -> tensor:
            if len(args) != arity:
                raise refusal(f"libdevice.{name} takes {arity} operand{'s' * (arity > 1)}, and was given {len(args)}")
            operands = [as_tensor(each) for each in args]
            kind = reduce(lambda a, b: types.promoted(a, False, b, False), [each.dtype for each in operands])
            operands = [typed(f"libdevice.{name}", cast(each, kind), allowed) for each in operands]
            return computed(op, operands, result or kind, compute)

        return function

    LIBDEVICE.update({name: named(name) for name in names.split()})


def _each(function: Callable[[float], float]) -> Compute:
    """From a function of one Python float."""
    return lambda x: np.frompyfunc(function, 1, 1)(x.astype(np.float64))


def _wide(function: Compute) -> Compute:
    return lambda x: function(x.astype(np.float64))


def _quantile(p: float) -> float:
    return _NORMAL.inv_cdf(p) if 0 < p < 1 else {0.0: -math.inf, 1.0: math.inf}.get(p, math.nan)


def _erfinv(x: float) -> float:
    if abs(x) < 1e-4:  # 1 - x would lose its digits
        return math.sqrt(math.pi) / 2 * (x + math.pi / 12 * x**3)
    return math.copysign(_quantile((1 - abs(x)) / 2) / math.sqrt(2), x)


def _erfcx(x: float) -> float:
    if x > 25:  # erfc underflows, and the asymptotic series needs few terms
        return reduce(lambda tail, k: 1 - k / (2 * x * x) * tail, range(13, 0, -2), 1.0) / (x * math.sqrt(math.pi))
    return math.inf if x < -26.6 else math.exp(x * x) * math.erfc(x)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (ValueError, OverflowError):
        return math.nan if x <= -1 else math.copysign(math.inf, x)


def _half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.asarray(np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole))


def _sinpi(x: Array) -> Array:
    whole = np.rint(x)
    return np.asarray(np.sin(np.pi * (x - whole)) * (1 - 2 * (whole % 2)))


def _remainder(x: Array, y: Array) -> Array:
    def one(a: float, b: float) -> float:
        return math.remainder(a, b) if b and not math.isinf(a) else math.nan

    return np.asarray(np.frompyfunc(one, 2, 1)(x, y))


def _logb(x: Array) -> Array:
    return np.asarray(np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log(np.abs(x))))


def _to_integer(rounding: Compute, kind: dtype) -> Compute:
    return lambda x: converted(np.asarray(rounding(x), np.float64), float64, kind)


def _bits(x: Array) -> Array:
    """Along a new last axis, from the lowest."""
    return np.unpackbits(x.reshape(*x.shape, 1).copy().view(np.uint8), axis=-1, bitorder="little")


def _first_set(bits: Array) -> Array:
    return np.asarray(np.where(bits.any(-1), bits.argmax(-1), bits.shape[-1]))


def _mulhi(x: Array, y: Array) -> Array:
    high = high_product(x.view(f"u{x.itemsize}"), y.view(f"u{x.itemsize}")).view(x.dtype)
    return np.asarray(high - (x < 0) * y - (y < 0) * x)


def _scaled(x: Any, exponent: Any) -> tensor:
    value = typed("libdevice.ldexp", x, FLOATS)
    return computed("mul", (value, typed("libdevice.ldexp", exponent, (int32,))), value.dtype, np.ldexp)


def _unary(op: str) -> Compute:
    return lambda x: ops.ELEMENTWISE[op].compute(x)


def _reinterpreted(name: str, source: dtype, kind: dtype) -> Compute:
    return lambda x: cast(typed(f"libdevice.{name}", x, (source,)), kind, bitcast=True)


for _op in (
    *("floor", "ceil", "trunc", "exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
):
    _define(_op, _op, _unary(_op))
for _op in ("sin", "cos", "tan", "tanh", "exp", "log", "log2"):
    _define(f"fast_{_op}f", _op, _unary(_op), (float32,))
for _op in ("sqrt", "rsqrt"):
    _define(f"{_op}_rn", _op, _unary(_op))
for _op in ("add", "sub", "mul", "div"):
    _define(f"{_op}_rn", _op, ops.ELEMENTWISE[_op].compute)
for _op in ("atan2", "fmod", "copysign", "pow"):
    _define(_op, _op, ops.ELEMENTWISE[_op].compute)

_define("fast_powf", "pow", np.power, (float32,))
_define("fast_dividef", "div", np.divide, (float32,))
_define("rcp_rn", "div", np.reciprocal)
_define("fma fma_rn", "fma", fused)
_define("exp10 fast_exp10f", "exp", _wide(lambda x: 10.0**x))
_define("log10 fast_log10f", "log", np.log10)
_define("cbrt", "pow", np.cbrt)
_define("rcbrt", "pow", _wide(lambda x: 1 / np.cbrt(x)))
_define("hypot", "sqrt", np.hypot)
_define("rhypot", "rsqrt", lambda x, y: 1 / np.hypot(x, y))
_define("norm3d", "sqrt", lambda x, y, z: np.hypot(np.hypot(x, y), z))
_define("rnorm3d", "rsqrt", lambda x, y, z: 1 / np.hypot(np.hypot(x, y), z))
_define("norm4d", "sqrt", lambda x, y, z, w: np.hypot(np.hypot(x, y), np.hypot(z, w)))
_define("rnorm4d", "rsqrt", lambda x, y, z, w: 1 / np.hypot(np.hypot(x, y), np.hypot(z, w)))
_define("sinpi", "sin", _wide(_sinpi))
_define("cospi", "cos", _wide(lambda x: _sinpi(np.fmod(x, 2) + 0.5)))
_define("erfinv", "erf", _each(_erfinv))
_define("erfcinv", "erfc", _each(lambda x: -_quantile(x / 2) / math.sqrt(2)))
_define("erfcx", "erfc", _each(_erfcx))
_define("normcdf", "erfc", _each(lambda x: math.erfc(-x / math.sqrt(2)) / 2))
_define("normcdfinv", "erfc", _each(_quantile))
_define("lgamma", "log", _each(_lgamma))
_define("tgamma", "exp", _each(_gamma))
_define("cyl_bessel_i0", "exp", _wide(np.i0))
_define("rint nearbyint", "round", np.rint)
_define("round", "round", _half_away)
_define("llrint", "round", _to_integer(np.rint, int64), result=int64)
_define("llround", "round", _to_integer(_half_away, int64), result=int64)
_define("remainder", "fmod", _remainder)
_define("fdim", "sub", lambda x, y: np.where(x <= y, 0, x - y))
_define("saturatef", "minimum", lambda x: np.fmin(np.fmax(x, 0), 1), (float32,))
_define("nextafter", "add", np.nextafter)
_define("logb", "shr", _logb)
_define("ilogb", "shr", _to_integer(lambda x: np.where(np.isnan(x), -np.inf, _logb(x)), int32), result=int32)
_define("isnan", "isnan", np.isnan, result=int1)
_define("isinf", "isinf", np.isinf, result=int1)
_define("finitef", "isinf", np.isfinite, (float32,), int1)
_define("isfinited", "isinf", np.isfinite, (float64,), int1)
_define("signbit", "shr", np.signbit, result=int32)
_define("popc", "popc", lambda x: _bits(x).sum(-1), WORDS, int32)
_define("clz", "clz", lambda x: _first_set(_bits(x)[..., ::-1]), WORDS, int32)
_define("ffs", "ffs", lambda x: (_first_set(_bits(x)) + 1) * (x != 0), WORDS, int32)
_define("brev", "brev", lambda x: np.packbits(_bits(x)[..., ::-1], -1, "little").view(x.dtype)[..., 0], WORDS)
_define("mulhi", "mul", _mulhi, WORDS)
_define("mul24", "mul", lambda x, y: (x << 8 >> 8) * (y << 8 >> 8), (int32, uint32))
_define("hadd", "add", lambda x, y: (x & y) + ((x ^ y) >> 1), (int32, uint32))
_define("rhadd", "add", lambda x, y: (x | y) - ((x ^ y) >> 1), (int32, uint32))
LIBDEVICE.update(ldexp=_scaled, scalbn=_scaled)

_C_TYPES = {"float": float32, "double": float64, "int": int32, "uint": uint32, "ll": int64, "ull": uint64}
_ROUNDINGS = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}
_LACKING = ["byte_perm", "sad", "rcp64h", "hiloint2double", "double2loint", "double2hiint", "cyl_bessel_i1"]
_LACKING += ["j0", "j1", "jn", "y0", "y1", "yn"]
_define("double2float_rn", "cast", lambda x: x, (float64,), float32)
for _real in ("float", "double"):
    for _whole in ("int", "uint", "ll", "ull"):
        _from, _to = _C_TYPES[_real], _C_TYPES[_whole]
        _define(f"{_whole}2{_real}_rn", "cast", lambda x: x, (_to,), _from)
        for _mode, _rounding in _ROUNDINGS.items():
            _define(f"{_real}2{_whole}_{_mode}", "cast", _to_integer(_rounding, _to), (_from,), _to)
for _name in [name for name in LIBDEVICE if name.endswith("_rn")]:
    _LACKING += [f"{_name[:-2]}{mode}" for mode in _ROUNDINGS if f"{_name[:-2]}{mode}" not in LIBDEVICE]
LIBDEVICE.update({name: lacking(f"libdevice.{name}") for name in _LACKING})
for _real, _whole in (("float", "int"), ("float", "uint"), ("double", "longlong")):
    _from, _to = _C_TYPES[_real], _C_TYPES.get(_whole, int64)
    for _name, _kinds in ((f"{_real}_as_{_whole}", (_from, _to)), (f"{_whole}_as_{_real}", (_to, _from))):
        LIBDEVICE[_name] = _reinterpreted(_name, *_kinds)
