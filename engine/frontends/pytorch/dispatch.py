"""Catching each op as PyTorch dispatches it, and deciding where it runs."""

import contextlib
import functools
import os
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode, _pop_mode_temporarily

from kprof.engine.core.errors import KprofError, NoValuesError
from kprof.engine.frontends.pytorch import device, host, nans, phases, unwritten
from kprof.engine.frontends.pytorch.backlog import backlog
from kprof.engine.frontends.pytorch.forms import COMPOSITE, form_of
from kprof.engine.frontends.pytorch.mirror import CPU, META, known, mirror_of, storage_of
from kprof.engine.frontends.pytorch.ops.table import aten, overloads
from kprof.engine.frontends.pytorch.state import is_tracing, tensors_in, thread
from kprof.engine.runtime import context, tape

_KEYS = torch._C.DispatchKey
_EMPTY = {f"aten.{name}" for name in ("empty", "empty_like", "empty_strided", "empty_permuted")}
_EMPTY |= {"aten.new_empty", "aten.new_empty_strided"}
_SPARSE_PARTS = "values _values indices _indices crow_indices col_indices ccol_indices row_indices"
_MOST_TOKENS = 1 << 20
_META = "a model on the meta device has no values, and its ops were not run; profile it with --no-values"


class Catcher(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True
    active = False  # a recording is open
    forked = False  # this is a copy of the process, such as a DataLoader's worker, and its ops are not the run's

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it, and nothing is compiled during a recording

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        """For this thread. Entering the mode would also set flags that all threads share."""
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Inside, this thread's ops are PyTorch's alone."""
        host.expose_all()
        on_top = _get_current_dispatch_mode() is self
        with _pop_mode_temporarily() if on_top else contextlib.nullcontext():
            yield

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.active:
            return op(*args, **kwargs)
        if any(kind.__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl for kind in types):
            # The subclass unwraps its tensors, and their ops come here. A tracer's tensors are for its own mode.
            return op(*args, **kwargs) if is_tracing() else NotImplemented
        if not isinstance(op, torch._ops.OpOverload):
            return self._control(op, args, kwargs)
        form, asked = form_of(op), thread.to_cuda
        if (named := kwargs.get("device")) is not None and named.type == "cuda":
            kwargs, thread.to_cuda = {**kwargs, "device": CPU}, True
        if kwargs.get("pin_memory"):
            kwargs = {**kwargs, "pin_memory": False}
        try:
            if form.composite and not device.has(op):
                with self.catching():
                    return op._op_dk(COMPOSITE, *args, **kwargs)
            if form.view and op not in _SPECIAL:
                if op is aten.view.default and not isinstance(args[0], torch.Tensor):
                    args = (torch.from_numpy(np.array(args[0])), *args[1:])  # TorchScript prints a constant
                return op(*args, **kwargs)
            thread.handling += 1
            try:
                with context.current().alone(), phases.at_origin():
                    return self._handle(op, args, kwargs)
            finally:
                thread.handling -= 1
        finally:
            thread.to_cuda = asked

    def _handle(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensors = tensors_in(*args, *kwargs.values())
        if is_tracing():
            return host.run(op, args, kwargs, tensors)  # the script exports a model
        special = _SPECIAL.get(op)
        result = special(self, *args, **kwargs) if special else self._route(op, args, kwargs, tensors)
        if thread.handling == 1:
            cuda = thread.to_cuda
            if cuda or (cuda is None and any(mirror.cuda for mirror in map(known, tensors) if mirror)):
                _mark_cuda(result, tensors)
            if not self.forked:
                backlog.flush_if_long()
        return result

    def _route(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Any]) -> Any:
        form, runtime = form_of(op), context.current()
        asked = kwargs.get("device")
        is_meta = asked.type == "meta" if asked is not None else any(each.is_meta for each in tensors)
        if is_meta and runtime.values != "none":
            if thread.modules:
                runtime.recorder.note(_META)
            return op(*args, **kwargs)
        if form.name in _EMPTY:
            result = op(*args, **kwargs)
            if device.suits(result) and not form.outs:
                unwritten.made_empty(result)
            return result
        if form.name.startswith("aten.foreach_"):  # its portable kernel is a loop over the plain op
            thread.handling -= 1
            try:
                with self.catching():
                    return op._op_dk(_KEYS.CompositeExplicitAutograd, *args, **kwargs)
            finally:
                thread.handling += 1
        if op.namespace != "aten" and thread.decomposing is None and _is_python(op):
            return self._as_script(op.redispatch, torch._C.DispatchKeySet(_KEYS.CPU), *args, **kwargs)
        is_carried = device.has(op) or device.has(form.functional)
        if form.random and not is_carried and not (form.reads and tensors):
            return self._draw(op, args, kwargs, tensors)
        # Positions and masks keep their values on the meta device only if the device makes them.
        keeps = is_meta and not form.written and not _dtype(kwargs, args, tensors).is_floating_point
        if self.forked or (not keeps and host.prepares(form, args, tensors)):
            return host.run(op, args, kwargs, tensors)
        if op is aten._to_copy.default and thread.to_cuda is False and runtime.values != "none":
            source = host.downloaded(args[0])  # `.cpu()` is a download
            return host.run(op, (source,), kwargs, [source])
        tape.unrepeatable("runs PyTorch's ops")
        if is_carried:
            try:
                return device.Call(op, args, kwargs, self.catching).run(tensors, is_meta)
            except KprofError:
                raise
            except Exception:  # PyTorch either computes it, or has the error that the script expects
                if os.environ.get("KPROF_WHY"):
                    traceback.print_exc()
        if form.name in nans.SELECTIONS:
            return nans.selected(lambda: host.fall_back(op, args, kwargs, tensors, is_meta))
        return host.fall_back(op, args, kwargs, tensors, is_meta)

    def _draw(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Any]) -> Any:
        """At once and by PyTorch's generator, so a seed means the same. Tokens have values on the meta device too."""
        drawn = host.run(op, args, kwargs, tensors)
        if not tensors and drawn.is_meta and drawn.dtype is torch.int64 and drawn.numel() <= _MOST_TOKENS:
            return self._as_script(aten._to_copy.default, op(*args, **{**kwargs, "device": CPU}), device=META)
        return drawn

    def _as_script(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call Python that is the user's, from inside an op."""
        handling, thread.handling = thread.handling, 0
        try:
            with self.catching():
                return function(*args, **kwargs)
        finally:
            thread.handling = handling

    def _control(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """An op that takes functions. They may hold any tensor."""
        if not is_tracing():
            context.current().note_fallback(f"higher_order.{op.name()}")
        host.expose_all()
        return op(*args, **kwargs)


def _is_python(op: Any) -> bool:
    """Whether a library's op has a kernel in Python, whose own ops can be profiled."""
    name = op.name().replace("::", "/")
    in_python = any(f"{name}/{key}" in torch.library._impls for key in ("CPU", "CompositeExplicitAutograd"))
    return in_python or op._schema.name in torch._library.custom_ops.OPDEFS


def _dtype(kwargs: dict[str, Any], args: tuple[Any, ...], tensors: list[Any]) -> Any:
    if kwargs.get("dtype") or tensors:
        return kwargs.get("dtype") or tensors[0].dtype
    return torch.int64 if args and type(args[-1]) in (int, bool) else torch.get_default_dtype()


def _mark_cuda(result: Any, given: list[Any]) -> None:
    """An argument that an op writes and returns stays where it was."""
    for each in tensors_in(result):
        is_plain = each.layout is torch.strided and not (each.is_meta or each.is_nested)
        if is_plain and not any(each is other for other in given):
            mirror_of(each).cuda = True


def _lift(_: Catcher, tensor: Any) -> Any:
    """A tensor from a list, or one over a NumPy array's memory."""
    if tensor.layout is torch.strided and not storage_of(tensor).resizable():
        mirror_of(tensor).foreign = True
    return aten.lift_fresh.default(tensor)


def _part(op: Any, _: Catcher, sparse: Any) -> Any:
    """A view of a sparse tensor's memory, which only the host's ops read and write."""
    part = op(sparse)
    if not part.is_meta:
        mirror_of(part).foreign = True
    return part


def _equal(catcher: Catcher, a: Any, b: Any) -> bool:
    if a.shape != b.shape:
        return False
    with catcher.catching():
        return bool((a == b).all())


def _allclose(catcher: Catcher, *args: Any, **kwargs: Any) -> bool:
    with catcher.catching():
        return bool(torch.isclose(*args, **kwargs).all())


def _assert(_: Catcher, tensor: Any, *message: str) -> None:
    try:
        torch._assert_async(host.readable(tensor), *message)
    except NoValuesError:
        if context.current().values != "none":
            raise


_SPECIAL: dict[Any, Callable[..., Any]] = {
    aten._local_scalar_dense.default: lambda _, tensor: aten._local_scalar_dense.default(host.readable(tensor)),
    aten.lift_fresh.default: _lift,
    **{op: functools.partial(_part, op) for op in overloads(_SPARSE_PARTS)},
    aten.equal.default: _equal,
    aten.allclose.default: _allclose,
    aten._assert_async.default: _assert,
    aten._assert_async.msg: _assert,
    aten.resize_.default: lambda _, tensor, shape, **options: host.resize(tensor, shape, **options),
    aten.resize_as_.default: lambda _, tensor, like, **options: host.resize(tensor, like.shape, **options),
    **{  # an export's checks of plain numbers
        op: functools.partial(lambda check, _, *args, **kwargs: check(*args, **kwargs), op)
        for op in (
            aten._assert_scalar.default,
            aten.sym_constrain_range.default,
            aten.sym_constrain_range_for_size.default,
        )
    },
    aten._assert_tensor_metadata.default: lambda *_, **__: None,
    aten._pin_memory.default: lambda catcher, tensor, *_, **__: catcher._as_script(tensor.clone),
}
