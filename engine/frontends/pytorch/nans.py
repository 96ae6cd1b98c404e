"""PyTorch's part in the `nan` check: the ops that the host computes, and gradient scalers."""

from collections.abc import Callable
from typing import Any

import torch

from kprof.engine.checks.nans import NanCheck, check_of
from kprof.engine.core import nans, site
from kprof.engine.core.dtypes import F32
from kprof.engine.frontends.patches import Patches
from kprof.engine.frontends.pytorch.forms import form_of
from kprof.engine.frontends.pytorch.mirror import known
from kprof.engine.frontends.pytorch.ops.table import DTYPES, label
from kprof.engine.frontends.pytorch.state import is_tracing, plainly, tensors_in
from kprof.engine.graph.node import label_for
from kprof.engine.runtime import context

# They move bytes that may never have been written, or make new floats of them.
_MOVES = {"aten.to_copy", "aten.clone", "aten.copy_", "aten.set_", "aten.view_copy", "aten.resize"}
# The size of their result depends on values, so the host computes them. They are how a script drops its NaNs.
SELECTIONS = {"aten.index", "aten.masked_select", "aten.nonzero", "aten.nanmedian"}
_MOST_INPUTS = 4  # that a finding describes


def install(patches: Patches) -> None:
    patches.wrap(torch.amp.GradScaler, "scale", _scale)


def _scale(scale: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
    if scaler.is_enabled() and (check := check_of(context.current().driver)):
        check.scaling = True
    return scale(scaler, outputs)


def watched(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], targets: list[Any]) -> Any:
    """Run an op on the host, and report a NaN that it makes. It writes to `targets`."""
    form, check = form_of(op), check_of(context.current().driver)
    given = [*args, *(value for name, value in kwargs.items() if name not in form.outs)]
    if check is None or not form.reads or form.name in _MOVES or not tensors_in(*given) or is_tracing():
        return op(*args, **kwargs)
    with plainly():
        inputs = [each for each in tensors_in(*given) if each.is_floating_point() or each.is_complex()]
        numbers = [each for each in given if isinstance(each, float)]
        can_tell = all(map(_is_plain, inputs)) and all(number == number for number in numbers)
        # Only an elementwise op says which inputs an element was made from.
        can_tell = can_tell and (form.pointwise or not any(each.isnan().any() for each in inputs))
        operands = [
            torch.clone(each) if any(each is target for target in targets) else each
            for each in (given if can_tell and form.pointwise else ())
            if isinstance(each, torch.Tensor | int | float)
        ]
    result = op(*args, **kwargs)
    kept = [each for each in inputs if not any(each is target for target in targets)]
    with plainly():
        for each in (tensors_in(result) or targets) if can_tell else ():
            if _is_plain(each) and each.is_floating_point() and _report(check, op, each, operands, kept):
                break
    return result


def selected(run: Callable[[], Any]) -> Any:
    """Run one of `SELECTIONS`. The NaNs that it leaves out are discarded, though they reached the host."""
    if (check := check_of(context.current().driver)) is None:
        return run()
    with check.selecting() as discard:
        result = run()
        with plainly():
            floats = [each for each in tensors_in(result) if each.is_floating_point()]
            on_host = [each for each in floats if _is_plain(each) and ((m := known(each)) is None or m.on_host)]
            if not any(each.isnan().any() for each in on_host):
                discard()
    return result


def _report(check: NanCheck, op: Any, result: Any, operands: list[Any], inputs: list[Any]) -> bool:
    new = result.isnan()
    if not new.any():
        return False
    spread = [torch.as_tensor(each).broadcast_to(new.shape) for each in operands]
    for each in spread:
        new = new & ~each.isnan()
    if not new.any():
        return False
    at, place = (
        tuple(int(i) for i in torch.unravel_index(new.byte().argmax(), new.shape or (1,)))[: new.dim()],
        site.here(),
    )
    step = nans.Step(label(op), tuple(float(each[at].real) for each in spread), DTYPES.get(result.dtype, F32))
    given = "" if operands else " and ".join(map(_summary, inputs[:_MOST_INPUTS]))
    check.made_on_host(place.op or label_for(label(op)), place, f"at element {list(at)}" if at else "", step, given)
    return True


def _summary(tensor: Any) -> str:
    shown = f"{DTYPES.get(tensor.dtype, tensor.dtype)}{list(tensor.shape)}"
    if not tensor.numel() or tensor.is_complex():
        return shown
    wide = tensor.detach().double()
    return f"{shown} from {float(wide.min()):.6g} to {float(wide.max()):.6g}"


def _is_plain(tensor: Any) -> bool:
    is_dense = tensor.layout is torch.strided and not (tensor.is_meta or tensor.is_nested)
    return bool(is_dense and (tensor.dtype in DTYPES or tensor.is_complex()))
