"""`kprof diff` on PyTorch models in training, whose kernels of one layer lie far apart."""

import pytest
import torch
from torch import nn

from kprof.trace import diff

pytestmark = pytest.mark.slow


def mlp(grown):
    hidden = [each for _ in range(3 + grown) for each in (nn.Linear(64, 64), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(64, 10))


def encoder(grown):
    widths = [128, *[512] * grown, 128, 128]
    return nn.Sequential(*(nn.TransformerEncoderLayer(64, 4, w, dropout=0.0, batch_first=True) for w in widths))


@pytest.mark.parametrize(("make", "layer"), [(mlp, "Sequential/6"), (encoder, "Sequential/1")])
def test_an_added_layer_is_one_cause_and_its_updates_another(capture, make, layer):
    runs = []
    for grown in (False, True):
        with capture() as run:
            model = make(grown)
            optimizer = torch.optim.Adam(model.parameters())
            for _ in range(2):
                optimizer.zero_grad()
                loss = model(torch.ones(2, 16, 64)).square().mean()
                loss.backward()
                optimizer.step()
                loss.item()
        with run.trace as trace:
            runs.append(diff.figures_of(trace))
    found = diff.compare(*runs)
    assert not found.removed
    assert {cause.region for cause in found.causes if cause.kind == "added"} == {layer, "optimizer"}
    (cause,) = (cause for cause in found.causes if cause.region == layer)
    inside = {k.number for k in runs[1].kernels if f"{layer}/" in f"{k.region}/" and not k.setup}
    assert inside <= set(cause.new_kernels)
    changed = sum(abs(cause.change) for cause in found.causes if cause.kind != "added")
    assert changed < (found.new_ps - found.old_ps) / 10
