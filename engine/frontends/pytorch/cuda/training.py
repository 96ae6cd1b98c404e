"""What has kernels of its own on a GPU: mixed precision, fused optimizers and the kinds of attention."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kprof.engine.frontends.patches import Patches


def install(patches: Patches) -> None:
    patches.wrap(torch.autocast, "__enter__", _enter_autocast)
    patches.wrap(torch.autocast, "__exit__", _leave_autocast)
    _choose_attention(patches)
    for name in ("adam", "sgd", "adagrad"):
        module = sys.modules[f"torch.optim.{name}"]
        patches.set(module, f"_fused_{name}", functools.partial(_step, getattr(module, f"_single_tensor_{name}")))


def _choose_attention(patches: Patches) -> None:
    """Any fused kind that a script allows means kprof's kernel, and the plain one stays for what that cannot do."""
    kinds = ("flash", "mem_efficient", "cudnn", "math")
    allowed = {kind: getattr(torch._C, f"_get_{kind}_sdp_enabled")() for kind in kinds}
    setters = {kind: getattr(torch._C, f"_set_sdp_use_{kind}") for kind in kinds}

    def allow(kind: str, enabled: bool) -> None:
        allowed[kind] = enabled
        setters["flash"](allowed["flash"] or allowed["mem_efficient"] or allowed["cudnn"])

    patches.callback(lambda: [setters[kind](allowed[kind]) for kind in kinds])
    for kind in kinds:
        patches.set(torch._C, f"_get_{kind}_sdp_enabled", functools.partial(allowed.get, kind))
        patches.set(torch._C, f"_set_sdp_use_{kind}", functools.partial(allow, kind))


# To C++ every tensor is the CPU's, so autocast for "cuda" drives the CPU's too.


def _enter_autocast(enter: Callable[..., Any], scope: Any) -> Any:
    entered = enter(scope)
    if scope.device == "cuda":
        vars(scope).setdefault("_kprof", []).append((torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")))
        if scope._enabled or scope.prev:  # to turn off what was not on leaves the CPU's own alone
            _set_cpu_autocast(scope._enabled, scope.fast_dtype)
    return entered


def _leave_autocast(leave: Callable[..., Any], scope: Any, *failure: Any) -> Any:
    if before := vars(scope).get("_kprof"):
        _set_cpu_autocast(*before.pop())
    return leave(scope, *failure)


def _set_cpu_autocast(enabled: bool, dtype: Any) -> None:
    torch.set_autocast_enabled("cpu", enabled)
    torch.set_autocast_dtype("cpu", dtype)


# GradScaler


def _check_and_unscale(gradients: Sequence[Any], found_inf: Any, inverse_scale: Any) -> None:
    for gradient in gradients:
        found_inf.masked_fill_(~gradient.isfinite().all(), 1.0)
        gradient.mul_(inverse_scale.reshape(()))


def _update_scale(scale: Any, good_steps: Any, found_inf: Any, growth: float, backoff: float, interval: int) -> Any:
    failed, due, wide = found_inf != 0, good_steps + 1 == interval, scale.double()
    grown = (wide * growth).float()
    kept = torch.where(due & grown.isfinite(), grown, scale)
    good_steps.copy_(torch.where(failed | due, 0, good_steps + 1))
    return scale.copy_(torch.where(failed, (wide * backoff).float(), kept))


def _step(
    update: Callable[..., None],
    parameters: list[Any],
    gradients: list[Any],
    *state: Any,
    grad_scale: Any,
    found_inf: Any,
    **options: Any,
) -> None:
    """kprof fuses the plain update itself. A fused one also does a GradScaler's work."""
    if found_inf is not None and found_inf.item():
        return
    for gradient in gradients if grad_scale is not None else ():
        gradient.div_(grad_scale)
    update(parameters, gradients, *state, grad_scale=None, found_inf=None, **options)


STAND_INS: dict[str, Any] = {
    "_amp_foreach_non_finite_check_and_unscale_": _check_and_unscale,
    "_amp_update_scale_": _update_scale,
}
