"""A loop that keeps each request's key-value cache, where it only needs the answer. It runs with --no-values."""

import sys

from kprof import Tensor

FIXED = "--fixed" in sys.argv

if __name__ == "__main__":
    prompt, served = Tensor.ones((16, 4096)).realize(), []
    for _ in range(40):
        cache = Tensor.empty((3 << 16, 4096))
        cache[:16] = prompt
        answer = cache[:16].sum().realize()
        served.append(answer if FIXED else (answer, cache))
    print("requests:", len(served))
