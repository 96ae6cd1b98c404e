"""What an op's schema says: whether it is a view, what it writes, and which op gives the same as a new tensor."""

from functools import cache
from typing import Any, NamedTuple

import torch

from kprof.engine.frontends.pytorch.ops.table import aten

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# Their schemas do not say that they only make or look at views.
_VIEWS = {
    *("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "is_same_size", "is_set_to", "is_pinned", "dim"),
    *("sym_size", "sym_stride", "sym_numel", "sym_storage_offset", "_has_same_storage_numel", "_fused_sdp_choice"),
    *("is_coalesced", "_nnz", "sparse_dim", "dense_dim", "_efficientzerotensor"),
}
_FILLS = {"bernoulli", "cauchy", "exponential", "geometric", "log_normal", "normal", "random", "uniform"}
# Nor do these say that they write their running statistics.
_STATISTICS = {"native_batch_norm", "batch_norm_update_stats"}


class Form(NamedTuple):
    name: str  # as reports give it
    composite: bool  # PyTorch always writes it as other ops
    view: bool
    pointwise: bool
    random: bool
    reads: bool  # the values of its tensors, and not only their shapes
    written: tuple[tuple[int, str], ...]  # each argument that it changes
    outs: tuple[str, ...]  # those of them that are `out=`
    functional: Any  # for an in-place or `out=` op; None if it has no twin


@cache
def form_of(op: Any) -> Form:
    schema, base = op._schema, op.overloadpacket.__name__
    written = tuple(
        (at, argument.name)
        for at, argument in enumerate(schema.arguments)
        if argument.is_write or (base in _STATISTICS and argument.name.startswith("running_"))
    )
    outs = tuple(argument.name for argument in schema.arguments if argument.is_out)
    is_aten, random = op.namespace == "aten", torch.Tag.nondeterministic_seeded in op.tags
    in_place = base.endswith("_") and [at for at, _ in written] == [0]
    fills = random and in_place and base[:-1] in _FILLS and op is not aten.bernoulli_.Tensor
    reads = not (fills or (is_aten and (base.endswith("_like") or base.startswith("new_"))))
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    registered = torch._C._dispatch_has_kernel(op.name())
    return Form(
        name=f"{op.namespace}.{base.lstrip('_')}" if base[-2:] != "__" else f"{op.namespace}.{base}",
        composite=registered and has(op.name(), "CompositeImplicitAutograd") and not has(op.name(), "CPU"),
        view=op.namespace in ("profiler", "prim")
        or (is_aten and (op.is_view or torch.Tag.inplace_view in op.tags or base in _VIEWS)),
        pointwise=torch.Tag.pointwise in op.tags or base in ("copy_", "fill_", "zero_"),
        random=random,
        reads=reads,
        written=written,
        outs=outs,
        functional=_twin(op, base if outs else base[:-1]) if is_aten and (outs or in_place) else None,
    )


def written_by(form: Form, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    return [args[at] if at < len(args) else kwargs.get(name) for at, name in form.written]


def _twin(op: Any, name: str) -> Any:
    packet = getattr(aten, name, None)
    twins = (getattr(packet, overload) for overload in (packet.overloads() if packet else ()))
    plain = (twin for twin in twins if not twin._schema.is_mutable)
    return next((twin for twin in plain if _signature(twin) == _signature(op)), None)


def _signature(op: Any) -> list[tuple[str, bool]]:
    return [(str(argument.type), argument.kwarg_only) for argument in op._schema.arguments if not argument.is_out]
