"""Random numbers from the Philox counter-based generator, bit for bit as Triton's."""

import math
from typing import Any

import numpy as np

from kprof.engine.frontends.triton import types
from kprof.engine.frontends.triton.commands import NAMES, common_shape, computed, exported, issued, static_int
from kprof.engine.frontends.triton.language.arithmetic import binary, cast
from kprof.engine.frontends.triton.language.elementwise import WORDS, high_product, maximum, typed
from kprof.engine.frontends.triton.running import refusal
from kprof.engine.frontends.triton.types import uint32, uint64
from kprof.engine.frontends.triton.values import as_tensor, filled, tensor

_ROUNDS = 10
_OPS_PER_WORD = 2  # in a round, four products and four xors make four words
#: The two multipliers, and the steps of the two keys, from the paper by Salmon and others.
_CONSTANTS = {
    uint32: (0xD2511F53, 0xCD9E8D57, 0x9E3779B9, 0xBB67AE85),
    uint64: (0xD2E7470EE14C6C93, 0xCA5A826395121157, 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B),
}
#: By a word's size. Each is just small enough to keep the largest signed word below 1.
_SCALES = {4: np.float32(2.0**-31 - 2.0**-55), 8: np.float32(2.0**-63 - 2.0**-86)}


@exported
def philox_impl(c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any, n_rounds: int = _ROUNDS) -> tuple[tensor, ...]:
    kind, rounds = typed("philox", c0, (uint32, uint64)).dtype, static_int("philox: n_rounds", n_rounds)
    operands = [cast(each, kind) for each in (c0, c1, c2, c3, k0, k1)]
    shape, words = common_shape("philox", *(each.shape for each in operands)), [None] * 4
    arrays: list[Any] = [each._data for each in operands]
    if all(each is not None for each in arrays):
        (a, b, c, d, low, high), (first, second, *steps) = arrays, np.array(_CONSTANTS[kind], kind.numpy)
        for _ in range(rounds):
            a, b, c, d = high_product(c, second) ^ b ^ low, c * second, high_product(a, first) ^ d ^ high, a * first
            low, high = low + steps[0], high + steps[1]
        words = [np.broadcast_to(word, shape) for word in (a, b, c, d)]  # type: ignore[misc]
    work = math.prod(shape) * rounds * _OPS_PER_WORD
    return tuple(issued("philox", operands, kind, shape, word, work) for word in words)


@exported
def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: int = _ROUNDS) -> tuple[tensor, ...]:
    if not as_tensor(seed).dtype.is_int():
        raise refusal(f"a seed is an integer, not {seed!r}")
    key, kind = cast(seed, uint64), uint32 if typed("philox", c0, WORDS).dtype.itemsize == 4 else uint64
    a, b, c, d = (cast(each, kind, bitcast=True) for each in (c0, c1, c2, c3))
    return philox_impl(a, b, c, d, key, binary("shr", key, 32) if kind is uint32 else 0, n_rounds)


@exported
def randint4x(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> tuple[tensor, ...]:
    counter, zero = as_tensor(offset), filled((), 0, uint32)
    high = cast(binary("shr", counter, 32), uint32) if counter.dtype.itemsize == 8 else zero
    return philox(seed, cast(counter, uint32), high, zero, zero, n_rounds)


@exported
def randint(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> tensor:
    return randint4x(seed, offset, n_rounds)[0]


@exported
def uint_to_uniform_float(x: Any) -> tensor:
    """In [0, 1)."""
    words = typed("uint_to_uniform_float", x, WORDS)
    size = words.dtype.itemsize

    def uniform(data: Any) -> Any:
        signed = data.view(f"i{size}")
        return np.maximum(signed, ~signed).astype(np.float32) * _SCALES[size]

    return computed("cast", (words,), types.float32, uniform)


@exported
def rand(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> tensor:
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


@exported
def rand4x(seed: Any, offsets: Any, n_rounds: int = _ROUNDS) -> tuple[tensor, ...]:
    return tuple(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


@exported
def pair_uniform_to_normal(u1: Any, u2: Any) -> tuple[tensor, tensor]:
    """The Box-Muller transform."""
    radius, angle = NAMES["sqrt"](NAMES["log"](maximum(u1, 1e-7)) * -2.0), binary("mul", u2, math.tau)
    return radius * NAMES["cos"](angle), radius * NAMES["sin"](angle)


@exported
def randn(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> tensor:
    return pair_uniform_to_normal(*map(uint_to_uniform_float, randint4x(seed, offset, n_rounds)[:2]))[0]


@exported
def randn4x(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> tuple[tensor, ...]:
    a, b, c, d = rand4x(seed, offset, n_rounds)
    return *pair_uniform_to_normal(a, b), *pair_uniform_to_normal(c, d)
