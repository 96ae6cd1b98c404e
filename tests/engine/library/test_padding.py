import numpy as np
import pytest

from kprof import Tensor
from kprof.engine.library.padding import pad

X = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4)
PADS = [(1, 0), (0, 0), (5, 2)]


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_each_mode_is_numpys(capture, mode):
    with capture() as run:
        np.testing.assert_array_equal(pad(Tensor(X), PADS, mode).numpy(), np.pad(X, PADS, mode))
    assert [launch.name for launch in run.trace.kernels] == ["pad"]


@pytest.mark.parametrize("options", [{}, {"tile_values": True}, {"device": "cpu"}])
def test_a_border_is_folded_into_any_view_of_it(capture, options):
    expected = np.pad(X[:, 1:], PADS, constant_values=7)
    with capture(**options) as run:
        for view in (lambda x: x.T[::-2], lambda x: x[0, 1], lambda x: x[2, :, 6:8]):
            found = view(pad(Tensor(X), [(1, 0), (-1, 0), (5, 2)], value=7)) * 2
            np.testing.assert_array_equal(found.numpy(), view(expected) * 2)
    assert [launch.name for launch in run.trace.kernels] == ["mul"] * 3


def test_a_padded_tensor_is_as_its_source_was(capture):
    with capture():
        x = Tensor(X).realize()
        padded, same = pad(x, PADS), pad(x, [(0, 0)] * 3)
        x[...] = pad(x, [(0, 0), (0, 0), (1, -1)])
        np.testing.assert_array_equal((padded.reshape(-1) + 0).numpy(), np.pad(X, PADS).ravel())
        np.testing.assert_array_equal(same.numpy(), X)
        np.testing.assert_array_equal(x.numpy()[..., 1:], X[..., :-1])
