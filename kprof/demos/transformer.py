"""A small transformer with random weights, written on `kprof.Tensor`."""

import numpy as np

import kprof
from kprof import Tensor

LAYERS, WIDTH, HEADS, VOCABULARY, TOKENS = 4, 256, 4, 1024, 128

rng = np.random.default_rng(0)


def weight(name: str, *shape: int) -> Tensor:
    return Tensor(rng.normal(0, shape[0] ** -0.5, shape), "f32", name=name)


class Block:
    def __init__(self, name: str) -> None:
        self.name = name
        self.qkv = weight(f"{name}.qkv", WIDTH, 3 * WIDTH)
        self.out = weight(f"{name}.out", WIDTH, WIDTH)
        self.up = weight(f"{name}.up", WIDTH, 4 * WIDTH)
        self.down = weight(f"{name}.down", 4 * WIDTH, WIDTH)

    def __call__(self, x: Tensor, visible: Tensor) -> Tensor:
        with kprof.region(self.name):
            with kprof.region("attention"):
                x = x + self.attention(x.layer_norm(), visible)
            with kprof.region("mlp"):
                hidden = (x.layer_norm() @ self.up).gelu("tanh")
                return x + hidden @ self.down

    def attention(self, x: Tensor, visible: Tensor) -> Tensor:
        qkv = (x @ self.qkv).reshape(TOKENS, 3, HEADS, -1)
        q, k, v = qkv.transpose(1, 2, 0, 3)
        scores = q @ k.mT * (WIDTH // HEADS) ** -0.5
        weights = visible.where(scores, -np.inf).softmax()
        mixed = weights @ v
        return mixed.transpose(1, 0, 2).reshape(TOKENS, WIDTH) @ self.out


def main() -> None:
    embedding = weight("embedding", VOCABULARY, WIDTH)
    places = weight("places", TOKENS, WIDTH)
    blocks = [Block(f"h.{layer}") for layer in range(LAYERS)]
    tokens = Tensor(rng.integers(0, VOCABULARY, TOKENS))

    with kprof.region("embed"):
        x = embedding[tokens] + places
        positions = Tensor.arange(TOKENS)
        visible = positions[:, None] >= positions
    for block in blocks:
        x = block(x, visible)
    with kprof.region("head"):
        logits = x.layer_norm() @ embedding.T
        predicted = logits.argmax(axis=-1).realize()

    try:
        print("predicted tokens:", *predicted.tolist()[-8:])
    except kprof.NoValuesError:
        print("no predictions: the run has no values")


if __name__ == "__main__":
    main()
