"""Advice is in the terms of whoever wrote the program, and only about what they can change."""

import numpy as np
import pytest
import torch
from onnx import helper, numpy_helper

import kprof
import kprof.onnx
from kprof import Tensor, ir
from kprof.trace.advice import advise
from tests.trace.advice.following import follow

pytestmark = pytest.mark.slow


def torch_layers(fixed, batch, width):
    dtype = torch.float16 if fixed else torch.float32
    x, up, down = (torch.ones(shape, dtype=dtype) for shape in ((batch, width), (width, width), (width, width)))
    for _ in range(3):
        x = (x @ up).relu() @ down  # blamed


def torch_losses(fixed, steps):
    x, total = torch.ones(256, 256, dtype=torch.float16), 0
    for _ in range(steps):
        loss = (x @ x).float().mean()
        total += loss if fixed else loss.item()  # blamed
    float(total)


def torch_rows(fixed, count):
    x = torch.ones(count, 64)
    return [part.softmax(-1) for part in ([x] if fixed else x.unbind())]  # blamed


def torch_channel(fixed, count):
    x = torch.ones((8, count) if fixed else (count, 8))
    torch.cuda.synchronize()
    return (x[0] if fixed else x[:, 0]).exp()  # blamed


def torch_triton(fixed, count):
    import triton
    import triton.language as tl

    @triton.jit
    def sums(x, out, turns, BLOCK: tl.constexpr):
        for turn in range(turns):
            at = (tl.program_id(0) * turns + turn) * BLOCK + tl.arange(0, BLOCK)
            tl.store(out + tl.program_id(0) * turns + turn, tl.sum(tl.load(x + at)))

    programs = 16 if fixed else count // 65536
    sums[(programs,)](torch.empty(count), torch.empty(count // 65536), count // 65536 // programs, 65536)  # blamed


def built_grid(fixed, count):
    programs = 16 if fixed else 2
    b = ir.Builder("powers")
    x = b.buffer("x", "f32", (programs, count // programs))
    at = b.axis("part", programs, on="grid.x"), b.axis("lane", count // programs, on="thread.x")
    value = x[at]
    for _ in range(12):
        value = b.apply("exp", value)
    x[at] = value
    ir.launch(b.finish(), Tensor.empty((programs, count // programs)))  # blamed


def model(dtype, width):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    ends = [[helper.make_tensor_value_info(name, kind, ["batch", width])] for name in "xy"]
    weights = [numpy_helper.from_array(np.zeros((width, width), dtype), "w")]
    return helper.make_model(helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", *ends, weights))


def onnx_product(fixed, batch):
    dtype = np.float16 if fixed else np.float32
    prepared = kprof.onnx.Backend.prepare(model(dtype, 2048))
    prepared.run(np.zeros((batch, 2048), dtype))  # blamed


@pytest.mark.parametrize(
    ("kind", "program", "args", "words"),
    [
        ("f32-gemm", torch_layers, (512, 256), "model.half()"),
        ("host-read", torch_losses, (10,), "loss.detach()"),
        ("tiny-launches", torch_rows, (48,), "torch.stack"),
        ("scattered-access", torch_channel, (1 << 17,), ".contiguous()"),
        ("f32-gemm", onnx_product, (32,), "export the model"),
        ("idle-pes", built_grid, (1 << 16,), "bind a longer axis"),
    ],
)
def test_the_remedy_is_in_the_front_ends_terms(capture, kind, program, args, words):
    assert words in follow(capture, kind, program, *args).remedy


def test_pytorch_has_no_sharding_so_its_triton_kernel_is_told_to_stay_on_one_chip(capture):
    remedy = follow(capture, "remote-memory", torch_triton, 1 << 22, device="npu-x4").remedy
    assert "16 programs" in remedy
    assert "shard" not in remedy


def test_checking_results_is_no_loop_to_fix(capture):
    with capture() as run:
        for size in (8, 16, 32, 64):
            torch.testing.assert_close(torch.ones(size) * 2, torch.full((size,), 2.0))
    assert "host-read" not in [each.kind for each in advise(run.trace)]


def test_pytorch_is_not_told_of_grids_shards_or_what_its_library_does(capture):
    x, images = torch.ones(1 << 21), torch.ones(4, 32, 32, 32)
    weights = [torch.ones(64, requires_grad=True) for _ in range(24)]
    optimizer = torch.optim.SGD(weights, 0.1)
    for weight in weights:
        weight.grad = torch.ones(64)
    for work in (lambda: x.mul_(2), lambda: torch.nn.functional.interpolate(images, scale_factor=2), optimizer.step):
        with capture(values=False) as run:
            for _ in range(5):
                work()
                torch.cuda.synchronize()
        assert run.trace.kernel_count >= 5
        assert advise(run.trace) == []
