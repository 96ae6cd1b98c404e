"""A layer norm and its backward pass in Triton. Run it with `kprof run examples/triton/layer_norm.py`."""

import torch
import triton
import triton.language as tl


@triton.jit
def norm_forward(x, weight, bias, out, means, scales, width, eps, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    inside = lanes < width
    values = tl.load(x + row * width + lanes, mask=inside, other=0.0).to(tl.float32)
    mean = tl.sum(values, axis=0) / width
    centred = tl.where(inside, values - mean, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, axis=0) / width + eps)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)
    result = centred * scale * tl.load(weight + lanes, mask=inside) + tl.load(bias + lanes, mask=inside)
    tl.store(out + row * width + lanes, result, mask=inside)


@triton.jit
def norm_backward(grad, x, weight, means, scales, dx, dweight, dbias, rows, width, BLOCK: tl.constexpr):
    """Each program takes every so many rows, and adds its share of the parameters' gradients at its end."""
    lanes = tl.arange(0, BLOCK)
    inside = lanes < width
    gain = tl.load(weight + lanes, mask=inside, other=0.0).to(tl.float32)
    weight_share, bias_share = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        at = row * width + lanes
        upstream = tl.load(grad + at, mask=inside, other=0.0).to(tl.float32)
        scale = tl.load(scales + row)
        normal = (tl.load(x + at, mask=inside, other=0.0) - tl.load(means + row)) * scale
        scaled = upstream * gain
        pull = (tl.sum(scaled, axis=0) + normal * tl.sum(scaled * normal, axis=0)) / width
        tl.store(dx + at, (scaled - pull) * scale, mask=inside)
        weight_share += upstream * normal
        bias_share += upstream
    tl.atomic_add(dweight + lanes, weight_share, mask=inside)
    tl.atomic_add(dbias + lanes, bias_share, mask=inside)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps=1e-5):
        x, (rows, width) = x.contiguous(), x.shape
        out, (means, scales) = torch.empty_like(x), (torch.empty(rows, device=x.device) for _ in range(2))
        norm_forward[(rows,)](x, weight, bias, out, means, scales, width, eps, BLOCK=triton.next_power_of_2(width))
        ctx.save_for_backward(x, weight, means, scales)
        return out

    @staticmethod
    def backward(ctx, grad):
        x, weight, means, scales = ctx.saved_tensors
        (rows, width), dx = x.shape, torch.empty_like(x)
        dweight, dbias = (torch.zeros(width, device=x.device) for _ in range(2))
        tensors = grad.contiguous(), x, weight, means, scales, dx, dweight, dbias
        norm_backward[(min(rows, 64),)](*tensors, rows, width, BLOCK=triton.next_power_of_2(width))
        return dx, dweight.to(weight.dtype), dbias.to(weight.dtype), None


if __name__ == "__main__":
    x, weight, bias = (torch.randn(shape, device="cuda", requires_grad=True) for shape in ((200, 768), 768, 768))
    grad = torch.randn_like(x)
    results = LayerNorm.apply(x, weight, bias), torch.nn.functional.layer_norm(x, (768,), weight, bias)
    ours, theirs = ((y, *torch.autograd.grad(y, (x, weight, bias), grad)) for y in results)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    print("layer norm and its gradients equal PyTorch's")
