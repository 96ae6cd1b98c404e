"""Every op that PyTorch has samples for gives, in a run, what it gives outside one: values, gradients and errors."""

import itertools
import warnings

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

pytestmark = pytest.mark.slow

TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}
# Their results are not defined: memory that nothing wrote, or what lies beyond a view.
UNDEFINED = ("empty", "new_empty", "resize_", "resize_as_", "as_strided.partial_views", "jiterator", "chalf")
# Which of several equal elements they pick is not defined, so only their values are compared.
UNSTABLE = ("topk", "kthvalue")


def name_of(info):
    return f"{info.name}.{info.variant_test_name}".rstrip(".")


INFOS = [info for info in op_db if not name_of(info).startswith(UNDEFINED)]


def spread(items, most):
    items = list(itertools.islice(items, 400))
    return items[:: -(-len(items) // most)] if items else []


def outcome(info, sample, gradients):
    """An op's results and its inputs' gradients as plain lists, or the type of its error."""
    arguments = tree_map_only(torch.Tensor, copied, (sample.input, sample.args, sample.kwargs))
    torch.manual_seed(0)
    try:
        results = tree_leaves(info.op(arguments[0], *arguments[1], **arguments[2]))
        results = results[:1] if info.name in UNSTABLE else results
        roots = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad and x.is_floating_point()]
        if gradients and roots:
            leaves = [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor) and x.requires_grad]
            seeds = [torch.tensor([(n % 5 - 1.5) / 2 for n in range(x.numel())], dtype=x.dtype) for x in roots]
            seeds = [seed.view(root.shape) for seed, root in zip(seeds, roots, strict=True)]
            results += torch.autograd.grad(roots, leaves, seeds, allow_unused=True)
        return [(x.dtype, tuple(x.shape), x.tolist()) if isinstance(x, torch.Tensor) else x for x in results]
    except Exception as error:
        return error


def copied(x):
    return x.detach().clone().requires_grad_(x.requires_grad)


def difference(got, expected):
    if isinstance(got, Exception) or isinstance(expected, Exception):
        same = isinstance(got, Exception) and type(got) is type(expected)
        return None if same else f"{got!r:.200} and not {expected!r:.200}"
    for place, (mine, theirs) in enumerate(zip(got, expected, strict=True)):
        if not (isinstance(theirs, tuple) and isinstance(mine, tuple)):
            if mine != theirs and not (mine != mine and theirs != theirs):
                return f"result {place} is {mine} and not {theirs}"
        elif mine[:2] != theirs[:2]:
            return f"result {place} is {mine[:2]} and not {theirs[:2]}"
        else:
            a, b = (torch.tensor(values, dtype=dtype) for dtype, _, values in (mine, theirs))
            rtol = TOLERANCES.get(b.dtype, 1e-4 if b.is_complex() else 0)
            scale = b.nan_to_num(0, 0, 0).abs().double().mean().nan_to_num(0).item() if rtol else 0
            try:
                torch.testing.assert_close(a, b, rtol=rtol, atol=rtol * max(scale, 0.1), equal_nan=True)
            except AssertionError as error:
                return f"result {place}: {' '.join(str(error).split())}"
    return None


def samples_of(info, dtype, most):
    """`dtype` may also be one that PyTorch refuses for the op, or None for its samples of mistakes."""
    torch.manual_seed(0)
    try:
        if dtype is None:
            return [each.sample_input for each in info.error_inputs("cpu")] if info.error_inputs_func else []
        gradients = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu") & TOLERANCES.keys()
        return spread(info.sample_inputs("cpu", dtype, requires_grad=gradients), most)
    except Exception:
        assert dtype not in info.supported_dtypes("cpu")
        return []


def compare(capture, info, dtype, most):
    """What differed, and the ops that ran on the host."""
    with warnings.catch_warnings(action="ignore"):
        samples = samples_of(info, dtype, most)
        expected = [outcome(info, sample, True) for sample in samples]
        with capture() as run:
            got = [outcome(info, sample, True) for sample in samples]
    pairs = zip(samples, got, expected, strict=True)
    found = [f"{sample.summary()}: {text}" for sample, a, b in pairs if (text := difference(a, b))]
    return found, run.trace.host_fallbacks
