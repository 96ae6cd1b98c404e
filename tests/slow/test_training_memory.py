import gc
import sys

import pytest
import torch
from torch import nn

import kprof
from kprof.engine.runtime import context
from kprof.engine.sim import tenants
from kprof.trace import schema

pytestmark = pytest.mark.slow


def held():
    """Blocks on the host, bytes on the device, and compiled programs."""
    runtime = context.current()
    kprof.synchronize()
    with runtime.recorder.provisionally([]):  # so that no row waits to be written
        gc.collect()
        blocks = sys.getallocatedblocks()
    return blocks, runtime.driver.machine.memory.used_bytes, runtime.recorder.count(schema.Compiled)


def test_nothing_grows_over_a_hundred_training_steps(capture, monkeypatch):
    monkeypatch.setattr(tenants, "REMEMBERED", 64)  # or its bounded list of freed buffers would still be filling
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(32, 16), nn.LayerNorm(16), nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 32))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule, found = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 120), {}
    with capture() as run:
        for step in range(121):
            tokens = torch.randint(32, (8,))
            nn.functional.cross_entropy(model(tokens), tokens).backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            if step in (19, 20, 120):  # the first look may itself leave something behind
                found[step] = held()
    assert found[120][0] - found[20][0] < 1000  # under ten small objects for each step of some sixty kernels
    assert found[120][1:] == found[20][1:]
    assert any(kernel.region.startswith("backward/Sequential/2") for kernel in run.trace.kernels[-60:])
