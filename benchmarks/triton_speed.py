"""Six Triton kernels on the simulated PEs, beside Triton's own interpreter, which must be installed.

Each side runs in a process of its own, on one thread, and they take turns. kprof's time runs from the launch until the
result is on the host, with timing, tracing and bounds checks on. Each result is checked against PyTorch's.
"""

import contextlib
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

EXAMPLES = Path(__file__).parent.parent / "examples" / "triton"
TURNS, ROUNDS = 2, 3
Case = tuple[Callable[..., Any], Callable[..., Any], list[Any]]  # the launch, PyTorch's op, and the arguments


def cases() -> dict[str, Case]:
    import torch
    from torch.nn import functional

    names = ("add", "softmax", "matmul", "layer_norm", "attention")
    add, softmax, matmul, norm, attention = (runpy.run_path(str(EXAMPLES / f"{name}.py")) for name in names)

    def product(a: Any, b: Any) -> Any:
        return matmul["matmul"](a, b, matmul["matmul_blocks"], M=64, N=64, K=32)

    def random(*shapes: Any, dtype: Any = torch.float32) -> list[Any]:
        return [torch.randn(shape, dtype=dtype) for shape in shapes]

    square, wide, heads = (512, 512), (1024, 1024), (4, 512, 64)
    return {
        "add 1M": (add["add"], torch.add, random(1 << 20, 1 << 20)),
        "softmax 1024²": (softmax["softmax"], lambda x: x.softmax(-1), random(wide)),
        "matmul 512³, f32": (product, torch.matmul, random(square, square)),
        "matmul 512³, f16": (product, torch.matmul, random(square, square, dtype=torch.half)),
        "layer norm 1024²": (
            norm["LayerNorm"].apply,
            lambda x, *affine: functional.layer_norm(x, (1024,), *affine),
            random(wide, 1024, 1024),
        ),
        "attention 4×512×64": (attention["attention"], functional.scaled_dot_product_attention, random(*[heads] * 3)),
        "add 10M": (add["add"], torch.add, random(10 << 20, 10 << 20)),
    }


def measure(side: str) -> dict[str, list[float]]:
    import torch

    import kprof

    times: dict[str, list[float]] = {}
    with contextlib.ExitStack() as stack:
        if side == "kprof":
            stack.enter_context(kprof.capture(Path(stack.enter_context(tempfile.TemporaryDirectory())) / "run.kprof"))
        for name, (launch, reference, args) in cases().items():
            for _ in range(ROUNDS if side == "kprof" or name != "add 10M" else 0):
                start = time.perf_counter()
                result = launch(*args).numpy()
                times.setdefault(name, []).append(time.perf_counter() - start)
                torch.testing.assert_close(torch.tensor(result), reference(*args), rtol=2e-3, atol=2e-3)
    return times


def main() -> None:
    times: dict[tuple[str, str], list[float]] = {}
    for side in ("kprof", "interpreter") * TURNS:
        env = {**os.environ, "TRITON_INTERPRET": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run([sys.executable, __file__, side], env=env, stdout=subprocess.PIPE, check=True)
        for name, seconds in json.loads(done.stdout).items():
            times.setdefault((side, name), []).extend(seconds)
    median, ratios = {key: statistics.median(seconds) for key, seconds in times.items()}, []
    for name in [name for side, name in median if side == "interpreter"]:
        ours, theirs = median["kprof", name], median["interpreter", name]
        ratios.append(theirs / ours)
        first = times["kprof", name][0]
        print(
            f"{name:20} kprof {ours:.3f} s (first {first:.3f} s), interpreter {theirs:.3f} s: {ratios[-1]:.1f}× as fast"
        )
    print(f"geometric mean {statistics.geometric_mean(ratios):.1f}×  (at least 4)")
    print(
        f"ten times the grid takes {median['kprof', 'add 10M'] / median['kprof', 'add 1M']:.1f}× as long  (at most 12)"
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1])))
    else:
        main()
