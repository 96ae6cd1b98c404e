"""`torch.cuda`, answered from the simulated device."""

import torch

from kprof.engine.frontends.patches import Patches
from kprof.engine.tensor.queues import synchronize


def install(patches: Patches) -> None:
    answers = {
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "is_current_stream_capturing": lambda: False,
        "synchronize": lambda device=None: synchronize(),
    }
    for name, answer in answers.items():
        patches.set(torch.cuda, name, answer)
