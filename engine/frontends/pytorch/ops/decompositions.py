"""The ops that PyTorch's own decompositions write in terms of those in the table."""

from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table

from kprof.engine.frontends.pytorch.ops.table import DECOMPOSITIONS, overloads, require

_OF_ANY_TYPE = (
    "nan_to_num heaviside sinc special_entr aminmax count_nonzero.dim_IntList nansum addr",
    "pixel_shuffle pixel_unshuffle channel_shuffle rot90 diag_embed diagonal_backward block_diag unfold_backward",
)
# These decompositions would take integers too, which PyTorch's kernels refuse.
_OF_FLOATS = (
    "celu hardshrink softshrink _prelu_kernel _prelu_kernel_backward elu_backward glu_backward hardsigmoid_backward",
    "hardswish_backward hardtanh_backward leaky_relu_backward logit_backward mish_backward softplus_backward",
    "logaddexp2 trace linalg_cross dist renorm _euclidean_dist norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype",
    "binary_cross_entropy_backward soft_margin_loss soft_margin_loss_backward",
    "_batch_norm_no_update _native_batch_norm_legit_functional",
    "_addmm_activation _weight_norm_interface im2col col2im affine_grid_generator grid_sampler_2d",
)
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


def _of_floats(op: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    require(x.is_floating_point())
    return decomposition_table[op](x, *args, **kwargs)


DECOMPOSITIONS.update({op: decomposition_table[op] for op in overloads(" ".join(_OF_ANY_TYPE))})
DECOMPOSITIONS.update({op: partial(_of_floats, op) for op in overloads(" ".join(_OF_FLOATS))})
for _key, _families in _PORTABLE.items():
    DECOMPOSITIONS.update({op: partial(op._op_dk, _key) for op in overloads(" ".join(_families))})
