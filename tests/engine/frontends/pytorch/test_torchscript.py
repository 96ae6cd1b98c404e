"""TorchScript's C++ reads tensors through their addresses, and still sees their values."""

import io

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning")


def test_a_module_is_saved_with_the_weights_that_the_device_wrote(as_pytorch):
    def program():
        model, file = torch.jit.script(nn.Linear(4, 2)), io.BytesIO()
        model.weight.data.mul_(3)
        torch.jit.save(model, file)
        return torch.jit.load(io.BytesIO(file.getvalue()))(torch.randn(3, 4))

    assert "matmul" in as_pytorch(program).kernels[-1].name


def test_tracing_keeps_constants_and_is_no_work(as_pytorch):
    def program():
        scale = torch.randn(4).exp()
        return torch.jit.trace(lambda x: x * scale + 1, torch.randn(4))(torch.randn(4))

    assert [kernel.name for kernel in as_pytorch(program).kernels] == ["exp", "mul_add"]


def test_a_function_that_makes_a_list_is_a_fallback(as_pytorch):
    unit = torch.jit.CompilationUnit("def listed(x):\n    y: List[float] = (x * 2).tolist()\n    return y\n")
    as_pytorch(lambda: unit.listed(torch.randn(4) + 1), fallbacks=["prim.tolist"])


def test_a_write_made_while_tracing_reaches_the_device(as_pytorch):
    def program():
        total = torch.ones(4).exp()
        torch.jit.trace(lambda x: total.add_(x), torch.randn(4), check_trace=False)
        return total * 2

    as_pytorch(program)
