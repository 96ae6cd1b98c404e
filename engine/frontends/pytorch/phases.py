"""Forward passes, backward passes and optimizer steps: their regions, their buffers' names, and their flushes."""

import contextlib
import functools
import math
import re
import sys
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from kprof.engine.core import site
from kprof.engine.core.site import Region, Site
from kprof.engine.frontends.patches import Patches
from kprof.engine.frontends.pytorch.backlog import backlog
from kprof.engine.frontends.pytorch.mirror import known, mirror_of
from kprof.engine.frontends.pytorch.ops.table import LABELS
from kprof.engine.frontends.pytorch.state import plainly, thread

_REMEMBERED = 200_000  # autograd nodes; a graph that is never run backwards does not say when it dies
_origins: OrderedDict[int, Site] = OrderedDict()  # the forward op of each node, by its sequence number
_reached: deque[float] = deque(maxlen=16)  # the oldest node of each recent backward pass; older ones are forgotten
_models: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()  # those that have run, by id
_NOWHERE = contextlib.nullcontext()


def install(patches: Patches, calls: Callable[[], contextlib.AbstractContextManager[Any]]) -> None:
    """Inside `calls()`, PyTorch's functions are seen again."""

    def backward(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with phase(), _backward(), calls():
            gradients = run(*args, **kwargs)
            _name_gradients()
            return gradients

    patches.wrap(torch.nn.Module, "_call_impl", _forward)
    patches.wrap(torch.autograd, "_engine_run_backward", backward)
    patches.wrap(torch.autograd.profiler.record_function, "__enter__", _enter_range)
    patches.wrap(torch.autograd.profiler.record_function, "__exit__", _leave_range)
    patches.callback(_origins.clear)
    patches.callback(_reached.clear)


@contextlib.contextmanager
def phase() -> Iterator[None]:
    thread.phases += 1
    try:
        yield
    finally:
        thread.phases -= 1
    if not thread.phases:
        with plainly():
            backlog.flush()


# Forward


def _forward(call: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
    if thread.loading or _is_compiled(module):  # a data set's transforms, or a wrapper that names nothing
        return call(module, *args, **kwargs)
    name, path = _place(module)
    thread.modules.append((module, path))
    try:
        with phase(), site.region(name):
            return call(module, *args, **kwargs)
    finally:
        thread.modules.pop()


def _place(module: Any) -> tuple[str, str]:
    """A module's region, which is the part of its path that the running ones have not named, and that path."""
    if not thread.modules:
        root = _owner(module)
        thread.paths = {id(each): _plain(path) for path, each in root.named_modules()}
        _models[id(root)] = root
        name_tensors(root)
    path, outer = thread.paths.get(id(module)), thread.modules[-1][1] if thread.modules else ""
    if not path:
        return type(module).__name__, outer
    return path.removeprefix(f"{outer}."), path


def _is_compiled(module: Any) -> bool:
    return type(module).__name__ == "OptimizedModule"


def _plain(path: str) -> str:
    """Without the steps that `torch.compile` adds."""
    return path.replace("._orig_mod", "")


def _owner(module: Any) -> Any:
    """The outermost module that has this one and is running a method, as after `model.forward(x)`."""
    frame: FrameType | None = sys._getframe(1)
    found = module
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            other = frame.f_locals.get("self")
            if other is not found and isinstance(other, torch.nn.Module) and "_modules" in vars(other):
                found = other if not _is_compiled(other) and any(each is module for each in other.modules()) else found
        frame = frame.f_back
    return found


def name_tensors(module: Any) -> None:
    with plainly():
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            if type(tensor) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(tensor):
                _name(tensor, name)


def _name(tensor: Any, name: str) -> None:
    mirror = mirror_of(tensor)
    mirror.name = mirror.name or _plain(name)
    node = mirror.device.node if mirror.device else None
    while node is not None and not node.name:  # its buffer is named after its first version
        node.name, node = mirror.name, node.base


def _name_gradients() -> None:
    with plainly():
        for model in list(_models.values()):
            for name, parameter in model.named_parameters():
                if parameter.grad is not None and known(parameter.grad):
                    _name(parameter.grad, f"{name}.grad")


# Backward


def at_origin() -> contextlib.AbstractContextManager[Any]:
    """Where the op in hand belongs. One of a backward pass has the line and the region of its forward op."""
    if thread.handling > 1:
        return _NOWHERE
    if thread.backward is None or thread.modules:
        if torch.is_grad_enabled() and (number := torch.autograd._get_sequence_nr() - 1) not in _origins:
            _origins[number] = site.here()
            if len(_origins) > _REMEMBERED:
                _origins.popitem(last=False)
        return _NOWHERE
    node = torch._C._current_autograd_node()
    origin = _origins.get(node._sequence_nr()) if node else None
    if origin is None:
        return _NOWHERE
    _reached[-1] = min(_reached[-1], node._sequence_nr())
    return site.placed(Site(origin.line, _twin(origin.region), _gradient(node.name())))


@functools.cache
def _gradient(node: str) -> str:
    """`NativeLayerNormBackward0` is the gradient of layer_norm."""
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", re.sub(r"Backward\d*$", "", node.rpartition("::")[2])).lower()
    return f"the gradient of {LABELS.get(name) or LABELS.get(f'_{name}') or name.removeprefix('native_')}"


def _twin(region: Region | None) -> Region | None:
    twins = thread.backward
    assert twins is not None
    if region not in twins:
        assert region is not None
        twins[region] = Region.inside(_twin(region.parent), region.name)
    return twins[region]


@contextlib.contextmanager
def _backward() -> Iterator[None]:
    outer, around = thread.backward, site.here().region
    if outer is None:
        if len(_reached) == _reached.maxlen and (oldest := min(_reached)) < math.inf:
            while _origins and next(iter(_origins)) < oldest:
                _origins.popitem(last=False)
        _reached.append(math.inf)
    with site.region("backward"):
        thread.backward = {None: site.here().region}
        while around is not None:  # a region around both passes is not named twice
            thread.backward[around], around = thread.backward[None], around.parent
        try:
            yield
        finally:
            thread.backward = outer


# Ranges


def _enter_range(enter: Callable[..., Any], scope: Any) -> Any:
    """Optimizers and data loaders mark their work with `record_function` too."""
    entered, name = contextlib.ExitStack(), str(scope.name)
    if name.startswith("Optimizer.step#"):
        entered.enter_context(phase())
        entered.enter_context(site.region("optimizer"))
        entered.callback(_name_state, sys._getframe(2).f_locals.get("self"))
    elif name.startswith("enumerate(DataLoader)#"):
        thread.loading += 1
        entered.callback(lambda: setattr(thread, "loading", thread.loading - 1))
    else:
        entered.enter_context(site.region("optimizer" if name.startswith("Optimizer.") else name))
    vars(scope).setdefault("_kprof", []).append(entered)
    return enter(scope)


def _leave_range(leave: Callable[..., Any], scope: Any, *failure: Any) -> Any:
    try:
        return leave(scope, *failure)
    finally:
        if entered := vars(scope).get("_kprof"):
            entered.pop().__exit__(*failure)


def _name_state(optimizer: Any) -> None:
    with plainly():
        for parameter, state in getattr(optimizer, "state", {}).items():
            mirror = known(parameter) if isinstance(parameter, torch.Tensor) else None
            for key, value in state.items() if mirror and mirror.name else ():
                if mirror and isinstance(value, torch.Tensor) and value.dim() and known(value):
                    _name(value, f"{mirror.name}.{key}")
