"""The smallest Triton kernel. Run it with `kprof run examples/triton/add.py`."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_blocks(x, y, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    tl.store(out + at, tl.load(x + at, mask=inside) + tl.load(y + at, mask=inside), mask=inside)


def add(x, y):
    out = torch.empty_like(x)
    add_blocks[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), BLOCK=1024)
    return out


if __name__ == "__main__":
    x, y = torch.randn(2, 100_000, device="cuda")
    torch.testing.assert_close(add(x, y), x + y)
    print("add equals PyTorch's")
