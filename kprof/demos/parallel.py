"""Transformer blocks split over every cube, as Megatron-LM splits them: two all-reduces in each.

The first product of a pair is sharded by columns and the second by rows, so nothing crosses the links between them.
"""

import numpy as np

import kprof
from kprof import Tensor

LAYERS, WIDTH, HEADS, TOKENS = 2, 512, 16, 64

rng = np.random.default_rng(0)


def weight(name: str, rows: int, columns: int, axis: int) -> Tensor:
    return Tensor(rng.normal(0, rows**-0.5, (rows, columns)), "f32", name=name).shard(axis).realize()


class Block:
    def __init__(self, name: str) -> None:
        self.name = name
        self.qkv = weight(f"{name}.qkv", WIDTH, 3 * WIDTH, axis=1)
        self.out = weight(f"{name}.out", WIDTH, WIDTH, axis=0)
        self.up = weight(f"{name}.up", WIDTH, 4 * WIDTH, axis=1)
        self.down = weight(f"{name}.down", 4 * WIDTH, WIDTH, axis=0)

    def __call__(self, x: Tensor) -> Tensor:
        with kprof.region(self.name):
            return self.mlp(self.attention(x))

    @kprof.region("attention")
    def attention(self, x: Tensor) -> Tensor:
        qkv = x.layer_norm() @ self.qkv  # by heads
        qkv = qkv.reshape(TOKENS, HEADS, 3, -1)
        q, k, v = qkv.transpose(2, 1, 0, 3)
        scores = q @ k.mT * (WIDTH // HEADS) ** -0.5
        mixed: Tensor = scores.softmax() @ v
        mixed = mixed.swapaxes(0, 1).reshape(x.shape)
        return x + mixed @ self.out  # all-reduce

    @kprof.region("mlp")
    def mlp(self, x: Tensor) -> Tensor:
        hidden = (x.layer_norm() @ self.up).gelu("tanh")
        return x + hidden @ self.down  # all-reduce


def main() -> None:
    blocks = [Block(f"h.{layer}") for layer in range(LAYERS)]
    x = Tensor(rng.standard_normal((TOKENS, WIDTH)), "f32", name="x").replicate().realize()
    kprof.synchronize()  # the uploads, so that they do not hide what follows
    for block in blocks:
        x = block(x)
    try:
        print(f"mean square of the output: {np.square(x.numpy()).mean():.4f}")
    except kprof.NoValuesError:
        print("no output: the run has no values")


if __name__ == "__main__":
    main()
