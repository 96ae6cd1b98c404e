"""For tritonbench.py: Triton's interpreter with CUDA faked, and comparing the tensors that its launches leave."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

MOST_ELEMENTS = 1 << 16  # of a tensor; a larger one is sampled, at the same places on both sides
#: The largest difference that passes for rounding, as a share of the tensor's largest element.
TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


class Launched(NamedTuple):
    kernel: str
    numbers: dict[str, Any]  # its keyword arguments, among them the autotuner's choice
    tensors: dict[str, tuple[Any, np.ndarray]]  # the type and the elements of each, after it


@contextlib.contextmanager
def watching(kind: type, seen: list[Launched] | None) -> Iterator[None]:
    """Keep what each launch of a class of kernels leaves in its tensors. An error counts even if it is caught."""
    run, errors = kind.run, []

    def watched(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            result = run(kernel, *args, **kwargs)
        except Exception as error:
            errors.append(error)
            raise
        if seen is not None:
            named = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
            bare = {name: getattr(value, "base", value) for name, value in named.items()}
            tensors = {name: (value.dtype, sampled(value)) for name, value in bare.items() if torch.is_tensor(value)}
            numbers = {name: value for name, value in kwargs.items() if isinstance(value, int | float | str)}
            seen.append(Launched(kernel.fn.__name__, numbers, tensors))
        return result

    kind.run = watched
    yield
    if errors:
        raise errors[0]


def sampled(tensor: torch.Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu()
    bits = (
        tensor.view({1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])
        if tensor.dtype is torch.bfloat16 or "float8" in str(tensor.dtype)
        else tensor
    )
    flat = bits.numpy().reshape(-1)
    if flat.size > MOST_ELEMENTS:
        flat = flat[np.random.default_rng(0).integers(flat.size, size=MOST_ELEMENTS)]
    return flat.copy()


def difference(ours: list[Launched], theirs: list[Launched]) -> str:
    """The first, in words."""
    if [each.kernel for each in ours] != [each.kernel for each in theirs]:
        return f"the launches are not the same: {len(ours)} here and {len(theirs)} there"
    for number, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
        for name, (kind, elements) in mine.tensors.items():
            if not elements.size:
                continue
            a, b = (torch.from_numpy(each).view(kind) for each in (elements, other.tensors[name][1]))
            if a.shape != b.shape:
                return f"launch {number}, {mine.kernel}: {name} has another size"
            if kind.is_floating_point:
                a, b = a.double(), b.double()
                largest = float(b.nan_to_num(0, 0, 0).abs().max())
                wrong = ~torch.isclose(a, b, rtol=0, atol=TOLERANCES.get(kind, 0) * largest, equal_nan=True)
            else:
                wrong = a != b
            if wrong.any():
                at = int((a.double() - b.double()).abs().nan_to_num(torch.inf).where(wrong, -1).argmax())
                return (
                    f"launch {number}, {mine.kernel}: {int(wrong.sum())} of {len(a)} in {name} ({kind}), "
                    f"such as {a[at].item():.6g} here and {b[at].item():.6g} there"
                )
    return ""


@contextlib.contextmanager
def interpreting(folder: Path, ours: list[Launched], seen: list[Launched]) -> Iterator[None]:
    """For good: it is for a fork. Its autotuner cannot time, so it is given the configs that kprof chose."""
    os.environ["TRITON_INTERPRET"] = "1"
    sys.path.insert(0, str(folder))
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.interpreter import InterpretedFunction

    def bench(tuner: Any, *args: Any, config: Any, **meta: Any) -> list[int]:
        chosen = ours[len(seen)].numbers
        return [sum(chosen.get(name) != value for name, value in config.all_kwargs().items())]

    Autotuner._bench = bench
    _fake_cuda()
    with watching(InterpretedFunction, seen), _OnCpu():
        yield


def _fake_cuda() -> None:
    """The answers are those of kprof's default device."""
    properties = SimpleNamespace(name="npu", major=8, minor=0, multi_processor_count=16, total_memory=64 << 30)
    answers = {
        "is_available": True,
        "current_device": 0,
        "device_count": 1,
        "get_device_name": "npu",
        "get_device_capability": (8, 0),
        "get_device_properties": properties,
        **dict.fromkeys(("synchronize", "set_device", "empty_cache", "_lazy_init")),
        **dict.fromkeys(("device", "_DeviceGuard"), contextlib.nullcontext()),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.Tensor.cuda = lambda tensor, *_, **__: tensor
    torch.Tensor.is_cuda = property(lambda _: True)


class _OnCpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def moved(value: Any) -> Any:
            return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

        result = function(*map(moved, args), **{name: moved(value) for name, value in (kwargs or {}).items()})
        if getattr(function, "__name__", "") in ("empty", "empty_like", "empty_strided", "new_empty"):
            result.untyped_storage().fill_(0)  # as on the simulated device
        return result
