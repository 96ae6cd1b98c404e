"""A row-wise softmax as a tile kernel. It has a bug, which the tutorial finds."""

from typing import Any

import numpy as np

import kprof
from kprof import Tensor

ROWS, COLUMNS, BLOCK = 32, 8, 4


@kprof.kernel
def softmax(src: Any, dst: Any, tl: Any) -> None:
    at = tl.program_id(0) * BLOCK * COLUMNS * 4
    scores = tl.load(src + at, (BLOCK, COLUMNS))
    peak = tl.max(scores)  # so that exp cannot overflow
    powers = tl.exp(scores - peak)
    totals = tl.sum(powers, axis=1)
    tl.store(dst + at, powers / totals)


def main() -> None:
    rng = np.random.default_rng(0)
    queries = rng.standard_normal((ROWS, 16), np.float32)
    queries[22] *= 40  # real activations have outliers
    keys = Tensor(rng.standard_normal((16, COLUMNS), np.float32))

    scores = Tensor(queries, name="queries") @ keys
    weights = Tensor.empty((ROWS, COLUMNS))
    softmax[ROWS // BLOCK](scores, weights)
    loss = -weights.max(axis=1).log().mean()
    try:
        print(f"loss: {loss.realize():.4f}")
    except kprof.NoValuesError:
        print("no loss: the run has no values")


if __name__ == "__main__":
    main()
