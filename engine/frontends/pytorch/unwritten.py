"""With `--check`: following undefined elements through the storages that are on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from kprof.engine.checks.undefined.causes import UNNAMED, Cause, Origin
from kprof.engine.checks.undefined.holes import Holes
from kprof.engine.core.dtypes import Array
from kprof.engine.core.site import here
from kprof.engine.frontends.pytorch.forms import Form
from kprof.engine.frontends.pytorch.mirror import fills_storage, known, mirror_of, storage_of, undefined_check
from kprof.engine.frontends.pytorch.ops.table import DTYPES
from kprof.engine.frontends.pytorch.state import tensors_in
from kprof.engine.hcq.buffers import BufferSpec
from kprof.engine.ir.threads import first_point

_COPIES = ("aten.to_copy", "aten.clone", "aten.copy_")
_REPLACING = ("aten.copy_", "aten.fill_", "aten.zero_")
# Ops whose names have one of these may leave elements of an argument out, and which ones is not followed on the host.
_PICKING = ("index", "mask", "gather", "scatter", "take", "put", "where", "select", "embedding", "cat", "stack", "pad")
_PICKING_TOO = ("tril", "triu", "diag", "copy", "addmm", "addbmm", "addmv", "addr", "resize", "set_", "sparse", "pack")


def made_empty(tensor: Any) -> None:
    mirror = mirror_of(tensor)
    mirror.leave_blank()
    if not tensor.is_meta and tensor.numel() and undefined_check():
        spec = _spec(tensor, UNNAMED)
        mirror.holes = Holes(spec, Cause(Origin(spec, is_the_hosts=True)))


def read(tensor: Any, who: str = "the host reads", may_fill: bool = False) -> None:
    """Its storage has been fetched. With `may_fill`, memory that never left the CPU may be wanted for writing."""
    if (found := _undefined(tensor)) is None or (check := undefined_check()) is None:
        return
    holes, flags = found
    offset, mirror = _offset(tensor, flags), mirror_of(tensor)
    origin = holes.cause_at(offset, tensor.element_size()).origin
    if not (may_fill and origin.is_the_hosts and not mirror.cuda):
        check.host_reads(who, holes, offset, (int(flags.sum()), flags.size), here().line)


def before_op(form: Form, tensors: list[Any], targets: list[Any], is_fallback: bool) -> Callable[[Any], None] | None:
    """For an op that runs on the host. Returns what to call with its result, if any argument has holes.

    Copies and elementwise ops pass undefined elements on. Any other op's results count as defined.
    """
    kept = [(each, holes) for each in tensors if (mirror := known(each)) and (holes := mirror.present_holes)]
    if not kept:
        return None
    replaces = form.name in _REPLACING or form.outs
    inputs = [each for each in tensors if form.reads and not (replaces and _is_among(each, targets))]
    picks = form.name not in _COPIES and any(word in form.name for word in _PICKING + _PICKING_TOO)
    passes = (form.pointwise or form.name in _COPIES) and not picks
    if not (passes or picks) and (is_fallback or form.random):
        for each in inputs:
            if not _is_among(each, targets):
                read(each, f"{form.name}, on the host, reads")
    sources = [(each, *found) for each in inputs if passes and (found := _undefined(each))]

    def after(result: Any) -> None:
        for each in targets or tensors_in(result):
            is_plain = each.layout is torch.strided and not (each.is_meta or each.is_nested or each.is_quantized)
            if is_plain and each.dtype in DTYPES and each.numel() and (known(each) or sources):
                old = next((holes for other, holes in kept if storage_of(other) is storage_of(each)), None)
                if targets or (sources and not old):
                    mirror_of(each).holes = _written(form, each, old, sources)

    return after


def _written(form: Form, target: Any, old: Holes | None, sources: list[tuple[Any, Holes, Array]]) -> Holes | None:
    line, size_bytes = here().line, storage_of(target).nbytes()
    old = old if old and old.spec.size_bytes == size_bytes else None
    if not sources:
        if old is None or fills_storage(target):
            return None
        old.wrote(form.name, line)
        _window(target, old)[...] = 0
        return None if old.is_empty else old
    source, holes, flags = sources[0]
    offset = _offset(source, flags)
    cause = holes.cause_at(offset, source.element_size())
    cause.origin.is_the_hosts &= not mirror_of(source).cuda
    is_whole = fills_storage(source) and fills_storage(target) and holes.spec.size_bytes == size_bytes
    if form.name in _COPIES and is_whole and (source.shape, source.stride()) == (target.shape, target.stride()):
        return holes.copy()
    cause = cause.read_by(form.name, line, offset)
    made, lanes = old or Holes(_spec(target, form.name.removeprefix("aten.")), None), np.zeros(target.shape, bool)
    for *_, flags in sources:
        lanes |= flags
    tag = made.tag(cause._replace(computed=cause.computed or form.name not in _COPIES))
    _window(target, made)[...] = lanes[..., None] * tag
    return made


def _undefined(tensor: Any) -> tuple[Holes, Array] | None:
    """Its storage's holes, and a flag for each of its elements, if any of those is undefined."""
    mirror = known(tensor)
    if mirror is None or (holes := mirror.present_holes) is None or not tensor.numel():
        return None
    flags = np.ones(tensor.shape, bool) if holes.whole else np.asarray(_window(tensor, holes).any(-1))
    return (holes, flags) if flags.any() else None


def _window(tensor: Any, holes: Holes) -> Array:
    size = tensor.element_size()
    return holes.window(tensor.storage_offset() * size, size, tensor.shape, [by * size for by in tensor.stride()])


def _offset(tensor: Any, flags: Array) -> int:
    steps = (at * stride for at, stride in zip(first_point(flags), tensor.stride(), strict=True))
    return int((tensor.storage_offset() + sum(steps)) * tensor.element_size())


def _spec(tensor: Any, name: str) -> BufferSpec:
    size_bytes = storage_of(tensor).nbytes()
    is_plain = tensor.is_contiguous() and fills_storage(tensor)
    shape = tuple(tensor.shape) if is_plain else (size_bytes // tensor.element_size(),)
    return BufferSpec(name, DTYPES[tensor.dtype], shape, size_bytes, here().line, pinned=True)


def _is_among(tensor: Any, others: list[Any]) -> bool:
    return any(tensor is other for other in others)
