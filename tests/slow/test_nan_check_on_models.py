"""Real architectures are clean under the `nan` check, and a fault in a model file is found."""

import numpy as np
import onnx
import pytest
import torch
import transformers
from torch import nn

pytestmark = pytest.mark.slow

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 64}
MODELS = {
    "gpt2": (transformers.GPT2Config, transformers.AutoModelForCausalLM, {}),
    "llama": (transformers.LlamaConfig, transformers.AutoModelForCausalLM, {"intermediate_size": 48}),
    "bert": (transformers.BertConfig, transformers.AutoModelForMaskedLM, {"intermediate_size": 48}),
}


def nans(trace):
    return [each.message for each in trace.findings if each.kind == "nan"]


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("name", MODELS)
def test_a_transformer_with_padding_is_clean(capture, name, attention):
    config, kind, more = MODELS[name]
    torch.manual_seed(0)
    model = kind.from_config(config(**SIZES, **more), attn_implementation=attention)
    tokens, mask = torch.randint(64, (2, 6)), torch.tensor([[0, 0, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0]])
    with capture(check=True) as run:
        with torch.autocast("cpu", torch.bfloat16, enabled=attention == "sdpa"):
            loss = model(tokens, attention_mask=mask, labels=tokens.masked_fill(mask == 0, -100)).loss
        loss.backward()
        torch.optim.AdamW(model.parameters()).step()
        with torch.no_grad():
            assert model.eval()(tokens, attention_mask=mask).logits.isfinite().all()
    assert nans(run.trace) == []


def test_a_residual_block_is_clean(capture):
    body = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 1, 1))
    with capture(check=True) as run:
        x = torch.randn(2, 4, 8, 8)
        (body(x) + x).relu().mean().backward()
        torch.optim.SGD(body.parameters(), 0.1, 0.9).step()
        assert body.eval()(x).isfinite().all()
    assert nans(run.trace) == []


def test_an_onnx_node_is_named(cli, tmp_path):
    make, real = onnx.helper, onnx.TensorProto.FLOAT
    nodes = [make.make_node("Sub", ["x", "big"], ["d"]), make.make_node("Sqrt", ["d"], ["y"], "/head/Sqrt")]
    x, y = (make.make_tensor_value_info(name, real, [4]) for name in "xy")
    big = onnx.numpy_helper.from_array(np.float32(1000), "big")
    onnx.save(make.make_model(make.make_graph(nodes, "g", [x], [y], [big])), tmp_path / "m.onnx")
    assert "the Sqrt node '/head/Sqrt' made a NaN from sqrt(-" in " ".join(
        cli("run", "--check", "m.onnx").stdout.split()
    )


def test_an_exported_program_has_its_first_line(cli, tmp_path, this_line):
    class Root(nn.Module):
        def forward(self, x):
            return (x - 1000).sqrt() + 1

    line = this_line() - 2
    torch.export.save(torch.export.export(Root(), (torch.ones(4),)), tmp_path / "m.pt2")
    shown = " ".join(cli("run", "--check", "m.pt2").stdout.split())
    assert f"sqrt at test_nan_check_on_models.py:{line} made a NaN" in shown
