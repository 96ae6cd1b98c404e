"""Whole ONNX models, against ONNX Runtime and against the PyTorch modules that they were exported from."""

import io

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from huggingface_hub import hf_hub_download
from torch import nn

from kprof.onnx import Backend

pytestmark = pytest.mark.slow


def test_minilm_is_within_1e_4_of_onnx_runtime(capture):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 30000, (3, 40))
    mask = (np.arange(40) < np.array([[40], [17], [5]])).astype(np.int64)
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
    with capture() as run:
        (got,) = Backend.run_model(path, feeds)
    (want,) = onnxruntime.InferenceSession(path).run(None, feeds)
    assert np.abs(got - want).max() < 1e-4
    assert run.trace.host_fallbacks == {}
    named = {(launch.region, launch.name) for launch in run.trace.kernels}
    assert ("encoder/layer.5/output/LayerNorm", "layer_norm") in named
    assert ("encoder/layer.5/intermediate/dense", "matmul_add_gelu") in named
    assert run.trace.kernel_count <= 2 + 6 * 11


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 6, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(12, 5, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0][:, -1].log_softmax(-1)


def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.BatchNorm2d(8),
        nn.ReLU6(),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.Conv2d(8, 8, 3, padding=1, groups=8, padding_mode="reflect"),
        nn.GroupNorm(2, 8),
        nn.Hardswish(),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.ConvTranspose2d(8, 4, 3, 2, 1, 1),
        nn.AvgPool2d(3, 2, ceil_mode=True),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 5),
    )


def transformer():
    layer = nn.TransformerEncoderLayer(16, 4, 32, activation="gelu", batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [14, 20])
@pytest.mark.parametrize(
    "make, shape", [(convolutional, (2, 3, 20, 20)), (transformer, (2, 7, 16)), (Recurrent, (2, 5, 8))]
)
def test_an_exported_module_gives_its_own_results(capture, make, shape, opset):
    torch.manual_seed(0)
    module, x, file = make().eval(), torch.randn(shape), io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": opset}
    torch.onnx.export(module, (x,), file, dynamo=False, **options)
    x = torch.randn(3, *shape[1:])
    with capture() as run:
        (got,) = Backend.run_model(onnx.load_from_string(file.getvalue()), [x.numpy()])
    np.testing.assert_allclose(got, module(x).detach().numpy(), rtol=1e-4, atol=1e-5)
    assert run.trace.host_fallbacks == {}
