"""Hugging Face models in a script for a GPU and in a .pt2, through the real command."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import kprof
from kprof.session.rerun import Rerun

pytestmark = pytest.mark.slow

SCRIPT = """
import torch, transformers
from torch.utils.data import DataLoader

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
model = transformers.AutoModelForCausalLM.from_pretrained("saved").to(device).train()
model.gradient_checkpointing_enable()
optimizer = torch.optim.AdamW(model.parameters(), 1e-2, fused=True)
for ids in DataLoader(torch.randint(0, 64, (6, 8)), 2, num_workers=1, pin_memory=device == "cuda"):
    ids = ids.to(device, non_blocking=True)
    loss = model(ids, labels=ids).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item())
print(*model.eval().generate(ids[:1], max_new_tokens=4, do_sample=False)[0].tolist(), sep="\\n")
print(model.device)
"""


@pytest.fixture
def gpt2():
    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 64, "bos_token_id": None, "eos_token_id": None}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval()


def test_fine_tuning_on_cuda_gives_the_cpus_losses_and_tokens(cli, gpt2, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    gpt2.save_pretrained(tmp_path / "saved")
    (tmp_path / "tune.py").write_text(SCRIPT)
    plain = subprocess.run([sys.executable, "tune.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    done = cli("run", "tune.py")
    assert done.returncode == 0, done.stderr
    *wanted, _ = plain.stdout.split()
    *found, device = done.stdout.partition("kprof:")[0].split()
    assert device == "cuda:0"
    np.testing.assert_allclose(np.array(found, float), np.array(wanted, float), rtol=1e-4)


def test_an_export_runs_without_its_library_and_can_be_run_again(cli, gpt2, tmp_path):
    ids, free = torch.randint(0, 64, (3, 11)), {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}
    example = {"input_ids": ids[:2, :8].clone(), "attention_mask": torch.ones(2, 8, dtype=torch.long)}
    sizes = dict.fromkeys(example, free) | {"use_cache": None}
    program = torch.export.export(gpt2, (), example | {"use_cache": False}, dynamic_shapes=sizes)
    torch.export.save(program, tmp_path / "gpt2.pt2")
    np.save(tmp_path / "ids.npy", ids)
    done = cli("run", "gpt2.pt2", "--input", "input_ids=ids.npy", "--save-outputs", "out.npz")
    assert (done.returncode, done.stderr) == (0, "") and "attention_mask: i64[3, 11]" in done.stdout
    with np.load(tmp_path / "out.npz") as saved:
        np.testing.assert_allclose(saved["logits"], gpt2(ids).logits.detach(), atol=1e-5)
    with kprof.open(tmp_path / "gpt2.kprof") as trace:
        assert not trace.host_fallbacks
        kernel = trace.kernel(trace.kernel_count // 2)
    rerun = Rerun(tmp_path / "gpt2.kprof")
    try:
        again, difference = rerun.run_to(kernel.end_ps, kernel.id)
        assert again.paused and not difference
    finally:
        rerun.stop()


def test_a_script_may_be_the_first_to_import_pytorchs_compiler(cli, tmp_path):
    (tmp_path / "model.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return torch.cond(x.sum() > 0, lambda x: x + 5, lambda x: x * 2, (x,))\n"
        "x = torch.ones(2)\n"
        "print(torch.compile(Net())(x).tolist(), torch.export.export(Net(), (x,)).module()(-x).tolist())\n"
    )
    done = cli("run", "model.py")
    assert done.returncode == 0 and "[6.0, 6.0] [-2.0, -2.0]" in done.stdout and "on the host" not in done.stdout
