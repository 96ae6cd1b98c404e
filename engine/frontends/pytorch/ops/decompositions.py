"""The ops that PyTorch's own decompositions write in terms of those in the table."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table

from kprof.engine.frontends.pytorch.ops.table import DECOMPOSITIONS, aten, overloads

_FAMILIES = (
    # Activations
    "celu hardshrink softshrink _prelu_kernel _prelu_kernel_backward elu_backward glu_backward hardsigmoid_backward",
    "hardswish_backward hardtanh_backward leaky_relu_backward logit_backward mish_backward softplus_backward",
    # Elementwise
    "nan_to_num heaviside sinc logaddexp2 special_entr",
    # Reductions and products
    "aminmax count_nonzero.dim_IntList nansum trace addr linalg_cross dist renorm _euclidean_dist",
    "_addmm_activation _weight_norm_interface norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype",
    # Losses
    "binary_cross_entropy_backward soft_margin_loss soft_margin_loss_backward",
    # Moving elements
    "pixel_shuffle pixel_unshuffle channel_shuffle rot90 diag_embed diagonal_backward block_diag im2col col2im",
    "unfold_backward affine_grid_generator grid_sampler_2d",
)
DECOMPOSITIONS.update({op: decomposition_table[op] for names in _FAMILIES for op in overloads(names)})

# PyTorch's C++ writes these in terms of other ops, for any device.
_PORTABLE = {
    torch._C.DispatchKey.CompositeExplicitAutograd: (
        "count_nonzero norm.Scalar norm.ScalarOpt_dtype _unsafe_masked_index _unsafe_masked_index_put_accumulate",
        "hann_window hann_window.periodic hamming_window hamming_window.periodic",
    ),
    torch._C.DispatchKey.CompositeExplicitAutogradNonFunctional: (
        "diagonal_scatter _trilinear alias_copy diagonal_copy expand_copy permute_copy select_copy.int t_copy",
        "slice_copy.Tensor split_with_sizes_copy squeeze_copy squeeze_copy.dim squeeze_copy.dims transpose_copy.int",
        "unbind_copy.int unfold_copy unsqueeze_copy view_copy",
    ),
}
for _key, _families in _PORTABLE.items():
    DECOMPOSITIONS.update({op: partial(op._op_dk, _key) for op in overloads(" ".join(_families))})


def _norms(tensors: Sequence[Any], order: float = 2, dtype: Any = None) -> list[Any]:
    return [torch.linalg.vector_norm(x, order, dtype=dtype) for x in tensors]


DECOMPOSITIONS[aten._foreach_norm.Scalar] = _norms
