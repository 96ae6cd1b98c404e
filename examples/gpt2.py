"""GPT-2 on `kprof.Tensor`, with its pretrained weights. It prints the next words of a prompt.

pip install '.[examples]'
kprof run examples/gpt2.py -- "Alan Turing theorized that computers would"
"""

import argparse
import json
from pathlib import Path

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

    def __call__(self, tokens: list[int], last_only: bool = False) -> Tensor:
        """The logits after each token, or after the last."""
        with kprof.region("embed"):
            ids = Tensor(tokens, name="tokens")
            x = self.weights["wte.weight"][ids] + self.weights["wpe.weight"][: len(tokens)]
            positions = Tensor.arange(len(tokens))
            visible = positions[:, None] >= positions
        for layer in range(self.layers):
            with kprof.region(f"h.{layer}"):
                with kprof.region("attn"):
                    x = x + self.attention(x, visible, f"h.{layer}.")
                with kprof.region("mlp"):
                    x = x + self.mlp(x, f"h.{layer}.")
        with kprof.region("head"):
            x = x[-1:] if last_only else x
            normed = x.layer_norm(*self.pair("ln_f"), eps=self.eps)
            return normed @ self.weights["wte.weight"].T

    def attention(self, x: Tensor, visible: Tensor, prefix: str) -> Tensor:
        (w_qkv, b_qkv), (w_out, b_out) = self.pair(prefix + "attn.c_attn"), self.pair(prefix + "attn.c_proj")
        normed = x.layer_norm(*self.pair(prefix + "ln_1"), eps=self.eps)
        qkv = normed @ w_qkv + b_qkv
        q, k, v = qkv.reshape(len(x), 3, self.heads, -1).transpose(1, 2, 0, 3)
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

    tokenizer = Tokenizer.from_file(fetch(options.model, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # from tokenizers 1.0 on, the file is only a description
        tokenizer = tokenizer.compile()
    model = GPT2(options.model)
    tokens = tokenizer.encode(options.prompt).ids
    if not 0 < len(tokens) <= model.context - options.tokens + 1:
        parser.error(f"the prompt has {len(tokens)} tokens; with the new ones there must be 1 to {model.context}")
    for _ in range(options.tokens):
        best = model(tokens, last_only=True).argmax().realize()
        try:
            tokens.append(best.item())
        except kprof.NoValuesError:
            tokens.append(0)  # with --no-values any token takes the same time
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
