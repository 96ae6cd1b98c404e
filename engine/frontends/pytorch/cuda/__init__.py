"""`torch.cuda` and `torch.accelerator`, answered from the simulated device.

Each module here has a table of stand-ins, by their paths under `torch`, or an `install` for what wraps PyTorch's own.
"""

import functools
import re
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

from kprof.engine.frontends.patches import Patches
from kprof.engine.frontends.pytorch.cuda import devices, memory, streams, tensors, tools, training

_TABLES = (devices, memory, streams, tensors, tools, training)
# Modules that remember whether there is a GPU.
_REMEMBERING = ("transformers.utils.import_utils", "torch.utils._triton")


def install(patches: Patches) -> None:
    recording = [True]
    patches.callback(_forget_answers)
    patches.callback(recording.clear)
    _forget_answers()
    for path, stand_in in (item for module in _TABLES for item in module.STAND_INS.items()):
        *owners, name = path.split(".")
        owner = functools.reduce(getattr, owners, torch)
        original = getattr(owner, name, stand_in)  # a build without CUDA lacks a few
        if isinstance(stand_in, FunctionType):
            stand_in = _while(recording, stand_in, original)
        patches.set(owner, name, stand_in)
        home = sys.modules.get(getattr(original, "__module__", ""))  # such as torch.cuda.memory
        if home and home.__name__.startswith(f"{owner.__name__}.") and owners and vars(home).get(name) is original:
            patches.set(home, name, stand_in)
    for module in (tensors, tools, training):
        module.install(patches)


def _while(recording: list[bool], stand_in: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    """A module that is imported during a capture may keep the function for good."""

    @functools.wraps(original, updated=())
    def either(*args: Any, **kwargs: Any) -> Any:
        return (stand_in if recording else original)(*args, **kwargs)

    return either


def _forget_answers() -> None:
    for module in filter(None, map(sys.modules.get, _REMEMBERING)):
        for name, function in vars(module).items():
            if re.search("cuda|gpu|accelerator|triton", name) and hasattr(function, "cache_clear"):
                function.cache_clear()
