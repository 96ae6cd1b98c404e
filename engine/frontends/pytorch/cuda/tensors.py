"""The less common ways to a "cuda" tensor: generators, checkpoints, pinned memory and the legacy types."""

from collections.abc import Callable
from typing import Any

import torch

from kprof.engine.frontends.patches import Patches
from kprof.engine.frontends.pytorch.cuda import devices
from kprof.engine.frontends.pytorch.generator import DefaultGenerator
from kprof.engine.frontends.pytorch.mirror import Mirror, storage_of
from kprof.engine.frontends.pytorch.placement import CUDA, is_cuda, names_cuda
from kprof.engine.frontends.pytorch.state import thread
from kprof.engine.runtime import context

_GENERATOR = torch.Generator
_LEGACY = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


def install(patches: Patches) -> None:
    patches.callback(_leave_default_device)
    patches.wrap(torch.serialization, "default_restore_location", _restored)
    patches.wrap(torch.Tensor, "type", _typed)
    patches.wrap(torch, "set_default_tensor_type", _set_default_type)
    patches.wrap(torch, "get_device_module", lambda get, device=None: get("cuda" if device is None else device))
    patches.wrap(torch._C, "_group_tensors_by_device_and_dtype", _grouped)
    patches.wrap(torch._subclasses.meta_utils.MetaTensorDescriber, "describe_tensor", _described)


def _leave_default_device() -> None:
    if names_cuda(torch.utils._device.CURRENT_DEVICE):
        torch.set_default_device(None)


# Random numbers. The CPU's generator draws them all, so a script gives the same results on either device.


class _AnyGenerator(type(_GENERATOR)):  # type: ignore[misc]
    def __instancecheck__(cls, other: object) -> bool:
        return isinstance(other, _GENERATOR)


class Generator(_GENERATOR, metaclass=_AnyGenerator):  # type: ignore[misc,valid-type]
    def __new__(cls, device: Any = "cpu") -> Any:
        return _GENERATOR.__new__(_CudaGenerator) if names_cuda(device) else _GENERATOR(device)


class _CudaGenerator(_GENERATOR):  # type: ignore[misc,valid-type]
    device = CUDA


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(int(seed))


def _reseed() -> None:
    torch.default_generator.seed()


def _state(device: Any = "cuda") -> Any:
    devices.check(device)
    return torch.get_rng_state()


def _set_state(new_state: Any, device: Any = "cuda") -> None:
    """That of a real GPU, from a checkpoint, means nothing to this generator."""
    if new_state.numel() == _state(device).numel():
        torch.set_rng_state(new_state.cpu())
    else:
        context.current().recorder.note("the random state of a real GPU was not restored")


# Where PyTorch would hand a device to its C++


def _restored(restore: Callable[..., Any], storage: Any, location: str) -> Any:
    return _on_cuda(storage, location) if str(location).startswith("cuda") else restore(storage, location)


def _on_cuda(storage: Any, device: Any = None, non_blocking: bool = False) -> Any:
    devices.check(device)
    untyped = getattr(storage, "_untyped_storage", storage)
    mirror = getattr(untyped, "_kprof", None) or Mirror(untyped, is_meta=False)
    mirror.cuda, mirror.foreign = True, False
    return storage


def _grouped(group: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Optimizers and clipping move their scalars to each group's device, which C++ takes to be the CPU."""
    groups = group(*args, **kwargs).items()
    return {(lists[0][0].device, dtype): (lists, indexes) for (_, dtype), (lists, indexes) in groups}


def _described(describe: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Tracers must see the real device: autograd aborts the process at a fake tensor on "cuda"."""
    thread.handling += 1
    try:
        return describe(*args, **kwargs)
    finally:
        thread.handling -= 1


def _scattered(parallel: Any, inputs: Any, kwargs: Any, device_ids: Any) -> Any:
    """DataParallel over one device."""
    inputs, kwargs = torch.utils._pytree.tree_map_only(torch.Tensor, lambda each: each.cuda(), (inputs, kwargs or {}))
    return (inputs,), (kwargs,)


# Pinned memory. Every upload takes the time of one from pinned memory.


def _pin(tensor: Any, device: Any = None) -> Any:
    if is_cuda(tensor):
        raise RuntimeError("a tensor on cuda cannot be pinned; only one on the CPU can")
    pinned = tensor if _is_pinned(tensor) else tensor.clone()
    storage_of(pinned)._kprof_pinned = True
    return pinned


def _is_pinned(tensor: Any, device: Any = None) -> bool:
    return torch._C._has_storage(tensor) and hasattr(storage_of(tensor), "_kprof_pinned")


# torch.cuda.FloatTensor and its like


class _LegacyType(type):
    on_cpu: Any

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        return cls.on_cpu(*args).cuda(device)

    def __instancecheck__(cls, other: object) -> bool:
        return isinstance(other, cls.on_cpu) and is_cuda(other)


def _legacy_type(name: str) -> _LegacyType:
    on_cpu = getattr(torch, name)
    return _LegacyType(name, (), {"on_cpu": on_cpu, "dtype": on_cpu.dtype, "is_cuda": True, "__module__": "torch.cuda"})


_TYPES = {f"torch.cuda.{kind}Tensor": _legacy_type(f"{kind}Tensor") for kind in _LEGACY}


def _cuda_type(kind: Any) -> Any:
    return _TYPES.get(f"{kind.__module__}.{kind.__name__}" if isinstance(kind, type) else kind)


def _typed(cast: Callable[..., Any], tensor: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if dtype is None:
        name = cast(tensor)
        return name.replace("torch.", "torch.cuda.") if is_cuda(tensor) and ".cuda." not in name else name
    if kind := _cuda_type(dtype):
        return tensor.to(CUDA, kind.dtype)
    return cast(
        tensor if isinstance(dtype, torch.dtype) or not is_cuda(tensor) else tensor.cpu(), dtype, *args, **kwargs
    )


def _set_default_type(set_type: Callable[..., None], kind: Any) -> None:
    on_cuda = _cuda_type(kind)
    set_type(on_cuda.on_cpu if on_cuda else kind)
    torch.set_default_device(CUDA if on_cuda else None)


STAND_INS: dict[str, Any] = {
    "Generator": Generator,
    "cuda.default_generators": (DefaultGenerator(),),
    "_C._dynamo.guards._empty_strided_cuda": lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device="cuda"
    ),
    "cuda.manual_seed": _seed,
    "cuda.manual_seed_all": _seed,
    "cuda.seed": _reseed,
    "cuda.seed_all": _reseed,
    "cuda.initial_seed": lambda: torch.initial_seed(),
    "cuda.get_rng_state": _state,
    "cuda.set_rng_state": _set_state,
    "UntypedStorage.cuda": lambda storage, *args, **kwargs: _on_cuda(storage.clone(), *args, **kwargs),
    "nn.DataParallel.scatter": _scattered,
    "Tensor.pin_memory": _pin,
    "Tensor.is_pinned": _is_pinned,
    **{name.removeprefix("torch."): kind for name, kind in _TYPES.items()},
}
