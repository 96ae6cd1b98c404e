import math

import numpy as np
import pytest


@pytest.fixture
def recording(capture):
    """A capture around the test, inside which `import triton` gives kprof's."""
    with capture() as run:
        yield run


@pytest.fixture
def triton(recording):
    import triton

    return triton


@pytest.fixture
def tl(triton):
    import triton.language

    return triton.language


@pytest.fixture
def evaluate(triton, tl):
    """Calls `function` in a kernel, on arrays that it loads whole, and gives the arrays that it returns."""

    def whole(pointer, shape):
        return pointer + tl.reshape(tl.arange(0, math.prod(shape)), shape)

    @triton.jit
    def kernel(pointers, out, BODY: tl.constexpr):
        BODY(pointers, out)

    def run(function, *arrays):
        memory, results = np.zeros(1 << 18, np.uint8), []

        def body(pointers, out):
            made = function(*(tl.load(whole(each, array.shape)) for each, array in zip(pointers, arrays, strict=True)))
            results[:], start = [], 0
            for each in made if isinstance(made, tuple | list) else [made]:
                tl.store(whole((out + start).to(tl.pointer_type(each.dtype)), each.shape), each)
                results.append(np.ndarray(each.shape, each.dtype.numpy, memory, start))
                start += -(-results[-1].nbytes // 8) * 8

        kernel[(1,)](tuple(np.ascontiguousarray(each) for each in arrays), memory, body)
        return results if len(results) > 1 else results[0]

    return run
