"""The GPT-2 example on its pretrained weights, against `transformers`."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import kprof

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpt2.py"
MODEL = "openai-community/gpt2"
TEXT = (
    "A debugger is only as good as its picture of the machine. When a kernel gives wrong numbers, the person who "
    "wrote it wants to know which program ran, what it was waiting for, and where its buffers lay in memory. When a "
    "queue hangs, they want to see the signal that never came. On real hardware most of this is hidden, or changes "
    "as soon as anyone looks at it. A simulator has no such trouble: it can stop the clock, turn it back, and show "
    "the same instant as often as we like, in 2026 or in 2126. The price is that its times are only a model, and a "
    "model has to be checked against something that it did not make up itself, again and again."
)


@pytest.fixture(scope="module")
def reference():
    from transformers import AutoTokenizer, GPT2LMHeadModel

    return GPT2LMHeadModel.from_pretrained(MODEL).eval(), AutoTokenizer.from_pretrained(MODEL)


@pytest.mark.parametrize("tile_values", [False, True])
def test_logits_for_128_tokens_equal_pytorchs(capture, reference, tile_values):
    import torch

    model, tokenizer = reference
    tokens = tokenizer.encode(TEXT)[:128]
    assert len(tokens) == 128
    with torch.inference_mode():
        expected = model(torch.tensor([tokens])).logits[0].numpy()
    with capture(tile_values=tile_values) as run:
        logits = runpy.run_path(str(EXAMPLE))["GPT2"]()(tokens).numpy()
    assert np.abs(logits - expected).max() < 2e-3
    assert (logits.argmax(-1) == expected.argmax(-1)).all()
    block = [kernel.name for kernel in run.trace.kernels if kernel.region == "h.5/mlp"]
    assert block == ["layer_norm", "matmul_add_gelu", "matmul_add"]


def test_the_example_continues_a_prompt_as_transformers_does_from_a_folder(cli, reference, tmp_path):
    import torch
    from huggingface_hub import hf_hub_download

    model, tokenizer = reference
    (tmp_path / "model").mkdir()
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (tmp_path / "model" / name).symlink_to(hf_hub_download(MODEL, name))
    prompt = "The capital of France is"
    expected = model.generate(torch.tensor([tokenizer.encode(prompt)]), max_new_tokens=4, do_sample=False)[0]
    done = cli("run", EXAMPLE, "--", prompt, "--tokens", 4, "--model", "model")
    assert done.returncode == 0 and done.stdout.startswith(tokenizer.decode(expected) + "\n")
    with kprof.open(tmp_path / "gpt2.kprof") as trace:
        assert trace.complete and 0 < trace.setup_ns < trace.time_ns
