"""kprof's Triton beside PyTorch, and beside a real Triton, for which a small package stands."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

INSTALLED = Path(__file__).parent / "installed"


def tritons():
    return {name: module for name, module in sys.modules.items() if name.partition(".")[0] == "triton"}


@pytest.fixture
def installed(monkeypatch):
    before = tritons()
    for name in before:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.syspath_prepend(INSTALLED)
    yield
    for name in [*tritons(), "early_kernels"]:
        sys.modules.pop(name, None)


def as_pytorch():
    """What `import triton` gives in one of PyTorch's modules."""
    scope = {"__name__": "torch.some_module"}
    exec("import triton.language", scope)
    return scope["triton"]


@pytest.mark.parametrize("is_early", [False, True])
def test_the_script_gets_kprofs_triton_and_pytorch_the_installed_one(installed, capture, is_early):
    early = importlib.import_module("triton") if is_early else None
    with capture():
        theirs = as_pytorch()
        import triton

        assert (theirs.__version__, triton.__version__) == ("3.0.installed", "3.6.0")
        assert as_pytorch() is theirs is (early or theirs)
    assert sys.modules["triton"] is theirs
    assert all(str(INSTALLED) in module.__file__ for module in tritons().values())


def test_nothing_stays_after_a_capture(capture):
    before = tritons(), list(sys.meta_path), __import__
    with capture():
        import triton.language.extra.libdevice  # noqa: F401
    assert (tritons(), sys.meta_path, __import__) == before


def test_a_script_that_does_not_import_triton_does_not_load_it(cli, script):
    body = "import sys\nprint('loaded', [name for name in sys.modules if 'frontends.triton.' in name])"
    assert "loaded ['kprof.engine.frontends.triton.importer']" in cli("run", script(body)).stdout


def test_a_kernel_that_the_installed_triton_decorated_runs_in_a_capture(installed, capture):
    kernels, x = importlib.import_module("early_kernels"), np.arange(8, dtype=np.float32)
    with capture() as run:
        kernels.scale[(2,)](x, KIND=kernels.tl.int32)
        with pytest.raises(NotImplementedError, match=r"early_kernels.py:\d+: kprof's Triton lacks .*novelty"):
            kernels.novel[(1,)]()
    assert x.tolist() == [int(n * 1.5) for n in range(8)]
    assert run.trace.kernels[0].name == "scale"
    with pytest.raises(RuntimeError, match="no GPU"):
        kernels.scale[(2,)](x, KIND=kernels.tl.int32)


def test_inductors_helpers_run_in_a_kernel(triton, tl):
    from torch._inductor.runtime import triton_helpers
    from torch._inductor.runtime.triton_helpers import libdevice

    @triton.jit
    def kernel(x, out):
        values = tl.load(x + tl.arange(0, 4))
        tl.store(out + tl.arange(0, 4), libdevice.tanh(triton_helpers.maximum(values, 0.0)))

    x, out = torch.tensor([-1, 2, torch.nan, 0.5]), torch.empty(4)
    kernel[(1,)](x, out)
    torch.testing.assert_close(out, x.relu().tanh(), equal_nan=True)
    assert sys.modules.get("torch._inductor.runtime.triton_helpers") is not triton_helpers


def test_a_triton_op_launches_its_kernel_on_the_device(capture):
    with capture() as run:
        import triton
        import triton.language as tl

        @triton.jit
        def square(x, out):
            tl.store(out + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)) * tl.load(x + tl.arange(0, 4)))

        @torch.library.triton_op("kprof_tests::square", mutates_args=())
        def op(x: torch.Tensor) -> torch.Tensor:
            out = torch.empty_like(x)
            torch.library.wrap_triton(square)[(1,)](x, out)
            return out

        assert (op(torch.arange(4.0, device="cuda")) + 1).tolist() == [1, 2, 5, 10]
    assert "square" in [launch.name for launch in run.trace.kernels]
    assert not run.trace.host_fallbacks
