"""A matrix product in Triton, tuned in simulated time. Run it with `kprof run examples/triton/matmul.py`."""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul_blocks(
    a, b, out, m, n, k, a_row, a_step, b_step, b_column, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr
):
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    steps = tl.arange(0, K)
    left = a + rows * a_row + steps[None, :] * a_step
    right = b + steps[:, None] * b_step + columns * b_column
    total = tl.zeros((M, N), tl.float32)
    for done in range(0, k, K):
        remain = steps < k - done
        x = tl.load(left, mask=(rows < m) & remain[None, :], other=0.0)
        y = tl.load(right, mask=remain[:, None] & (columns < n), other=0.0)
        total = tl.dot(x, y, total)
        left += K * a_step
        right += K * b_step
    tl.store(out + rows * n + columns, total, mask=(rows < m) & (columns < n))


CONFIGS = [
    triton.Config({"M": side, "N": side, "K": depth}, num_stages=stages)
    for side in (32, 64, 128)
    for depth in (32, 64)
    for stages in (1, 3)
]
tuned = triton.autotune(CONFIGS, key=["m", "n", "k"])(matmul_blocks)


def matmul(a, b, kernel=tuned, **blocks):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=a.dtype, device=a.device)

    def grid(meta):
        return triton.cdiv(m, meta["M"]), triton.cdiv(n, meta["N"])

    kernel[grid](a, b, out, m, n, k, *a.stride(), *b.stride(), **blocks)
    return out


if __name__ == "__main__":
    a, b = (torch.randn(shape, device="cuda", dtype=torch.float16) for shape in ((300, 200), (200, 500)))
    torch.testing.assert_close(matmul(a, b), a @ b, rtol=2e-3, atol=1e-3)
    print(f"matmul equals PyTorch's, with {tuned.best_config}")
    print(f"{triton.testing.do_bench(lambda: matmul(a, b)) * 1000:.1f} us, simulated")
