"""A loop that keeps each step's activations, where it only needs their mean. It runs with --no-values."""

import sys

from kprof import Tensor

FIXED = "--fixed" in sys.argv

if __name__ == "__main__":
    weights = Tensor.ones((1 << 14, 1 << 14)).realize()
    history = []
    for step in range(80):
        activations = (weights * step).relu()
        history.append(activations.mean().realize() if FIXED else activations.realize())
    print("steps:", len(history))
