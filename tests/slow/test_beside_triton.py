"""The parts of PyTorch that look for Triton, in a fresh process: in a capture that uses kprof's, and after it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

INSTALLED = Path(__file__).parents[1] / "engine" / "frontends" / "triton" / "installed"
SCRIPT = """
import sys, tempfile
import kprof

def uses_pytorch():
    import torch, transformers
    import torch._inductor.runtime.triton_helpers

    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=32, bos_token_id=0, eos_token_id=0)
    with tempfile.TemporaryDirectory() as folder:
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
        model = transformers.GPT2LMHeadModel.from_pretrained(folder)
    tokens, optimizer = torch.tensor([[3, 1, 4, 1, 5]]), torch.optim.AdamW(model.parameters(), lr=0.01)
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    layer, x = torch.nn.Linear(4, 4), torch.ones(2, 4)
    torch.testing.assert_close(torch.compile(layer, backend="aot_eager")(x), layer(x))
    torch.testing.assert_close(torch.export.export(layer, (x,)).module()(x), layer(x))
    return model.generate(tokens, max_new_tokens=3, do_sample=False).tolist()

is_installed, first = sys.argv[1] == "True", sys.argv[2]
if first == "torch":
    import torch._dynamo
with kprof.capture("run.kprof") as run:
    import triton
    import triton.language as tl
    import torch

    @triton.jit
    def increment(x):
        tl.store(x, tl.load(x) + 1)

    inside = uses_pytorch()
    increment[(1,)](x := torch.ones(1, device="cuda"))
    assert x.item() == 2
assert uses_pytorch() == inside

from torch._inductor.runtime.triton_compat import HAS_TRITON
from torch.utils._triton import has_triton_package

assert has_triton_package() == HAS_TRITON == is_installed
for name, module in list(sys.modules.items()):
    assert module is not triton
    if name.startswith("torch."):
        for key, value in vars(module).items():
            assert value is not triton and value is not tl and value is not triton.JITFunction, (name, key)
"""


@pytest.mark.parametrize("first", ["torch", "triton"])
@pytest.mark.parametrize("is_installed", [False, True])
def test_an_optimizer_transformers_and_the_compilers_work(tmp_path, is_installed, first):
    # Where a real Triton is in the environment, this package hides it.
    (tmp_path / "absent").mkdir()
    (tmp_path / "absent" / "triton.py").write_text("raise ModuleNotFoundError(\"No module named 'triton'\")")
    (tmp_path / "script.py").write_text(SCRIPT)
    env = os.environ | {"PYTHONPATH": str(INSTALLED if is_installed else tmp_path / "absent")}
    command = [sys.executable, "script.py", str(is_installed), first]
    ended = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600)
    assert ended.returncode == 0, ended.stderr[-3000:]
