"""A softmax in Triton, with one program for each row. Run it with `kprof run examples/triton/softmax.py`."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_rows(x, out, row_stride, columns, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    inside = lanes < columns
    scores = tl.load(x + row * row_stride + lanes, mask=inside, other=-float("inf"))
    powers = tl.exp(scores - tl.max(scores, axis=0))
    tl.store(out + row * columns + lanes, powers / tl.sum(powers, axis=0), mask=inside)


def softmax(x):
    rows, columns = x.shape
    out = torch.empty(rows, columns, dtype=x.dtype, device=x.device)
    softmax_rows[(rows,)](x, out, x.stride(0), columns, BLOCK=triton.next_power_of_2(columns))
    return out


if __name__ == "__main__":
    x = torch.randn(256, 1000, device="cuda")
    torch.testing.assert_close(softmax(x), x.softmax(-1))
    print("softmax equals PyTorch's")
