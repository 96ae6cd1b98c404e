"""`"cuda"` as a name for the simulated device.

Every tensor is a CPU tensor to PyTorch's C++. Its mirror remembers whether the script put it on `"cuda"`, and
that is what Python is told. Both kinds are profiled, and they may be mixed.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from kprof.engine.frontends.patches import Patches
from kprof.engine.frontends.pytorch.mirror import CPU, known, mirror_of
from kprof.engine.frontends.pytorch.state import tensors_in, thread

CUDA = torch.device("cuda", 0)
_BASE = torch._C.TensorBase


def install(patches: Patches) -> None:
    for name, answer in (("device", CUDA), ("is_cuda", True), ("is_cpu", False)):
        patches.set(torch.Tensor, name, _told(getattr(_BASE, name), answer))
    patches.wrap(torch.Tensor, "get_device", lambda get, tensor: 0 if is_cuda(tensor) else get(tensor))
    patches.wrap(torch.Tensor, "to", _to)
    patches.set(torch.Tensor, "cuda", _cuda)
    patches.set(torch.Tensor, "cpu", lambda tensor, **options: tensor.to(CPU, **options))
    patches.wrap(torch.Tensor, "type_as", _type_as)
    patches.wrap(torch.Tensor, "__deepcopy__", _copied)


def is_cuda(tensor: Any) -> bool:
    mirror = None if thread.handling else known(tensor)
    return mirror is not None and mirror.cuda


def names_cuda(device: Any) -> bool:
    """Whether a `device=` argument means the simulated device. There is one, and any other number is refused."""
    if type(device) is not int and not str(device).startswith("cuda"):
        return False
    index = device if type(device) is int else torch.device(device).index
    if index:
        raise RuntimeError(f"CUDA error: invalid device ordinal: kprof simulates one device, cuda:0, not cuda:{index}")
    return True


@contextlib.contextmanager
def results_on(cuda: bool) -> Iterator[None]:
    outer, thread.to_cuda = thread.to_cuda, cuda
    try:
        yield
    finally:
        thread.to_cuda = outer


def mark(result: Any) -> Any:
    for each in tensors_in(result):
        if torch._C._has_storage(each):
            mirror_of(each).cuda = True
    return result


def _told(real: Any, answer: Any) -> property:
    return property(lambda tensor: answer if is_cuda(tensor) else real.__get__(tensor))


def _cuda(tensor: Any, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    return tensor.to(CUDA if device is None else device, non_blocking=non_blocking, **options)


def _to(move: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
    if thread.moving:  # a function mode calls it again
        return move(tensor, *args, **kwargs)
    if args and isinstance(args[0], torch.Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    is_first = bool(args) and not isinstance(args[0], torch.dtype | None)
    target = args[0] if is_first else kwargs.get("device")
    cuda = target is not None and names_cuda(target)
    if cuda:
        args, kwargs = ((CPU, *args[1:]), kwargs) if is_first else (args, {**kwargs, "device": CPU})
    crosses = target is not None and cuda != is_cuda(tensor) and not thread.handling
    if crosses and len(args) < 4:
        kwargs = {**kwargs, "copy": True}
    thread.moving = True
    try:
        with results_on(cuda) if crosses else contextlib.nullcontext():
            return move(tensor, *args, **kwargs)
    finally:
        thread.moving = False


def _type_as(cast: Callable[..., Any], tensor: Any, other: Any) -> Any:
    return tensor.to(other) if is_cuda(tensor) != is_cuda(other) else cast(tensor, other)


def _copied(copy: Callable[..., Any], tensor: Any, memo: Any) -> Any:
    made = copy(tensor, memo)
    return mark(made) if is_cuda(tensor) else made
