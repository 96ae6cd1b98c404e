"""A GPT-2 forward pass of 128 tokens, simulated and on the cpu device, traced with values, beside PyTorch eager.

Each side runs in a process of its own, so that its peak memory is its own. All use the same threads, and
the cpu device starts with an empty kernel cache.
"""

import json
import os
import resource
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

TOKENS = [(7919 * at) % 50257 for at in range(128)]
WARM_PASSES = 7
THREADS = str(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())


def measure(forward: Callable[[], object]) -> dict[str, float]:
    seconds = []
    for _ in range(1 + WARM_PASSES):
        start = time.perf_counter()
        forward()
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {"cold": seconds[0], "warm": statistics.median(seconds[1:]), "peak": peak}


def with_kprof(device: str) -> dict[str, float]:
    import kprof

    example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "gpt2.py"))
    with tempfile.TemporaryDirectory() as folder, kprof.capture(Path(folder) / "gpt2.kprof", device):
        model = example["GPT2"]()
        return measure(lambda: model(TOKENS).numpy())


def with_pytorch() -> dict[str, float]:
    import torch
    from transformers import GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained("openai-community/gpt2").eval()
    with torch.inference_mode():
        return measure(lambda: model(torch.tensor([TOKENS]), use_cache=False).logits)


def main() -> None:
    sides = {"npu": lambda: with_kprof("npu"), "cpu": lambda: with_kprof("cpu"), "pytorch": with_pytorch}
    if len(sys.argv) > 1:
        print(json.dumps(sides[sys.argv[1]]()))
        return
    env = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), THREADS)
    env["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    with tempfile.TemporaryDirectory() as env["KPROF_CACHE_DIR"]:
        found = {side: json.loads(subprocess.check_output([sys.executable, __file__, side], env=env)) for side in sides}
    for device, targets in (("npu", {"warm": 5, "peak": 2.5}), ("cpu", {"warm": 1.5})):
        print(f"GPT-2, 128 tokens, {THREADS} threads        {device}   PyTorch   ratio")
        for key, label in (("cold", "first pass, s"), ("warm", "warm pass (median), s"), ("peak", "peak memory, MiB")):
            ours, theirs = found[device][key], found["pytorch"][key]
            target = f"  at most {targets[key]}" if key in targets else ""
            print(f"  {label:<28}{ours:>9.4g}{theirs:>10.4g}{ours / theirs:>8.2f}{target}")


if __name__ == "__main__":
    main()
