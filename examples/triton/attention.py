"""Flash attention in Triton: the scores never reach memory. Run it with `kprof run examples/triton/attention.py`."""

import torch
import triton
import triton.language as tl


@triton.jit
def flash_attention(q, k, v, out, length, scale, CAUSAL: tl.constexpr, DEPTH: tl.constexpr, BLOCK: tl.constexpr):
    first, head = tl.program_id(0) * BLOCK, tl.program_id(1) * length * DEPTH
    lanes, depth = tl.arange(0, BLOCK), tl.arange(0, DEPTH)
    rows = first + lanes[:, None]
    queries = tl.load(q + head + rows * DEPTH + depth[None, :], mask=rows < length, other=0.0)

    # The softmax is kept as a running maximum and a running sum, and what came before is rescaled as they grow.
    highest = tl.full((BLOCK,), -float("inf"), tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    result = tl.zeros((BLOCK, DEPTH), tl.float32)
    for start in range(0, min(first + BLOCK, length) if CAUSAL else length, BLOCK):
        places = start + lanes
        at = head + places[:, None] * DEPTH + depth[None, :]
        keys = tl.load(k + at, mask=places[:, None] < length, other=0.0)
        values = tl.load(v + at, mask=places[:, None] < length, other=0.0)
        visible = places[None, :] <= rows if CAUSAL else places[None, :] < length
        scores = tl.where(visible, tl.dot(queries, tl.trans(keys)) * scale, -float("inf"))
        higher = tl.maximum(highest, tl.max(scores, axis=1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(highest - higher)
        total = total * decay + tl.sum(weights, axis=1)
        result = tl.dot(weights.to(values.dtype), values, result * decay[:, None])
        highest = higher
    tl.store(out + head + rows * DEPTH + depth[None, :], result / total[:, None], mask=rows < length)


def attention(q, k, v, causal=False):
    """Each is (heads, length, depth), and contiguous."""
    (heads, length, depth), out = q.shape, torch.empty_like(q)
    flash_attention[triton.cdiv(length, 64), heads](q, k, v, out, length, depth**-0.5, causal, depth, BLOCK=64)
    return out


if __name__ == "__main__":
    q, k, v = (torch.randn(4, 300, 64, device="cuda", dtype=torch.float16) for _ in range(3))
    for causal in (False, True):
        expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
        torch.testing.assert_close(attention(q, k, v, causal), expected, rtol=2e-3, atol=2e-3)
    print("attention equals PyTorch's")
