import pytest
import torch


@pytest.fixture
def as_pytorch(capture):
    """Runs a function with and without kprof, from one seed. Checks that it gives the same, and returns the trace."""

    def run(function, fallbacks=(), rtol=1e-4, atol=1e-5, **options):
        torch.manual_seed(0)
        expected = function()
        torch.manual_seed(0)
        with capture(**options) as recorded:
            found = function()
        torch.testing.assert_close(found, expected, rtol=rtol, atol=atol, equal_nan=True)
        assert sorted(recorded.trace.host_fallbacks) == sorted(fallbacks)
        return recorded.trace

    return run
