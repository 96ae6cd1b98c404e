"""GPT-2 on `kprof.Tensor`, with its pretrained weights. It continues a prompt, with a key-value cache and a jit.

pip install '.[examples]'
kprof run examples/gpt2.py -- "Alan Turing theorized that computers would"
"""

import argparse
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import kprof
from kprof import Tensor

try:
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open
    from tokenizers import Tokenizer
except ImportError as error:
    raise SystemExit(f"gpt2.py needs {error.name}: in kprof's folder, run pip install '.[examples]'") from None

MODEL = "openai-community/gpt2"
Position = Any  # an integer, or a bound kprof.Variable


def fetch(model: str, name: str) -> str:
    """A file of the model, from a folder or from the Hugging Face Hub."""
    if Path(model).is_dir():
        if not (Path(model) / name).is_file():
            raise SystemExit(f"the folder {model} has no {name}")
        return str(Path(model) / name)
    try:
        return hf_hub_download(model, name)
    except Exception as error:
        raise SystemExit(f"{model} is no folder, and its {name} cannot be downloaded: {error}") from None


class GPT2:
    def __init__(self, model: str = MODEL) -> None:
        config = json.loads(Path(fetch(model, "config.json")).read_text())
        self.layers, self.heads, self.eps = config["n_layer"], config["n_head"], config["layer_norm_epsilon"]
        self.context = config["n_positions"]
        self.weights: dict[str, Tensor] = {}
        with safe_open(fetch(model, "model.safetensors"), "numpy") as file:
            for key in file.keys():  # noqa: SIM118 (it is no dict)
                name = key.removeprefix("transformer.")
                if not name.endswith((".attn.bias", ".attn.masked_bias", "lm_head.weight")):
                    self.weights[name] = Tensor(file.get_tensor(key), name=name)

    def __call__(self, tokens: list[int]) -> Tensor:
        """The logits after each token."""
        return self.head(self.blocks(Tensor(tokens, name="tokens")))

    def generate(self, prompt: list[int], count: int) -> Iterator[Tensor]:
        """The likeliest next token, again and again. After the prompt, each is one replay of a jitted step."""
        length, width = len(prompt) + count - 1, self.weights["wte.weight"].shape[1]
        shape = (2, self.heads, length, width // self.heads)  # keys, then values
        caches = [Tensor.empty(shape, name=f"h.{layer}.cache") for layer in range(self.layers)]
        position = kprof.Variable("position", 1, self.context - 1)

        def step(tokens: Tensor, start: Position) -> Tensor:
            return self.head(self.blocks(tokens, start, caches)[-1:]).argmax(axis=-1)

        with kprof.region("prompt"):
            token = step(Tensor(prompt, name="tokens"), 0).realize()
        yield token
        decode = kprof.jit(step)
        for start in range(len(prompt), length):
            with kprof.region("decode"):
                token = decode(token, position.bind(start))
            yield token

    def blocks(self, tokens: Tensor, start: Position = 0, caches: list[Tensor] | None = None) -> Tensor:
        """`caches` hold the keys and values of the `start` tokens before these, and get theirs."""
        end = start + len(tokens)
        with kprof.region("embed"):
            x = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][start:end]
            visible = Tensor.arange(start, end)[:, None] >= Tensor.arange(end)
        for layer in range(self.layers):
            with kprof.region(f"h.{layer}"):
                with kprof.region("attn"):
                    x = x + self.attention(x, visible, f"h.{layer}.", caches[layer][:, :, :end] if caches else None)
                with kprof.region("mlp"):
                    x = x + self.mlp(x, f"h.{layer}.")
        return x

    def head(self, x: Tensor) -> Tensor:
        with kprof.region("head"):
            return x.layer_norm(*self.pair("ln_f"), eps=self.eps) @ self.weights["wte.weight"].T

    def attention(self, x: Tensor, visible: Tensor, prefix: str, cache: Tensor | None) -> Tensor:
        (w_qkv, b_qkv), (w_out, b_out) = self.pair(prefix + "attn.c_attn"), self.pair(prefix + "attn.c_proj")
        normed = x.layer_norm(*self.pair(prefix + "ln_1"), eps=self.eps)
        qkv = (normed @ w_qkv + b_qkv).reshape(len(x), 3, self.heads, -1).transpose(1, 2, 0, 3)
        q, k, v = qkv
        if cache is not None:
            cache[:, :, -len(x) :] = qkv[1:]
            k, v = cache
        scores = q @ k.mT * q.shape[-1] ** -0.5
        weights = visible.where(scores, -np.inf).softmax()
        mixed = (weights @ v).transpose(1, 0, 2).reshape(x.shape)
        return mixed @ w_out + b_out

    def mlp(self, x: Tensor, prefix: str) -> Tensor:
        (w_up, b_up), (w_down, b_down) = self.pair(prefix + "mlp.c_fc"), self.pair(prefix + "mlp.c_proj")
        normed = x.layer_norm(*self.pair(prefix + "ln_2"), eps=self.eps)
        hidden = (normed @ w_up + b_up).gelu("tanh")
        return hidden @ w_down + b_down

    def pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the next words of a prompt, as GPT-2 continues it.")
    parser.add_argument("prompt", nargs="?", default="Alan Turing theorized that computers would one day become")
    parser.add_argument("--tokens", type=int, default=8, help="how many to generate (default: 8)")
    parser.add_argument("--model", default=MODEL, help="a name on the Hugging Face Hub, or a folder")
    options = parser.parse_args()

    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    tokenizer = Tokenizer.from_file(fetch(options.model, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # from tokenizers 1.0 on, the file is only a description
        tokenizer = tokenizer.compile()
    model = GPT2(options.model)
    tokens = tokenizer.encode(options.prompt).ids
    if not 0 < len(tokens) <= model.context - options.tokens + 1:
        parser.error(f"the prompt has {len(tokens)} tokens; with the new ones there must be 1 to {model.context}")
    for best in model.generate(list(tokens), options.tokens):
        with contextlib.suppress(kprof.NoValuesError):  # with --no-values there are no words, and the same kernels
            tokens.append(best.item())
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
