"""The ops that PyTorch's own decompositions write in terms of those in the table."""

from collections.abc import Sequence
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
    "_addmm_activation _weight_norm_interface",
    # Losses
    "binary_cross_entropy_backward soft_margin_loss soft_margin_loss_backward",
    # Moving elements
    "pixel_shuffle pixel_unshuffle channel_shuffle rot90 diag_embed diagonal_backward block_diag im2col col2im",
    "unfold_backward affine_grid_generator grid_sampler_2d",
)
DECOMPOSITIONS.update({op: decomposition_table[op] for names in _FAMILIES for op in overloads(names)})


def _norms(tensors: Sequence[Any], order: float = 2, dtype: Any = None) -> list[Any]:
    return [torch.linalg.vector_norm(x, order, dtype=dtype) for x in tensors]


DECOMPOSITIONS[aten._foreach_norm.Scalar] = _norms
