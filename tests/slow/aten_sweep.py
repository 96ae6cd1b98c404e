"""Runs ops on PyTorch's own samples, inside a run and outside one, and prints what differed as JSON.

Usage: `python aten_sweep.py TRACE DTYPE SAMPLES [PATTERN]`. The dtype `mistakes` takes the samples that must raise.
It is a script because importing the samples changes PyTorch's global settings.
"""

import itertools
import json
import re
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import kprof

TOLERANCES = {torch.float64: 1e-8, torch.float32: 2e-4, torch.float16: 2e-2, torch.bfloat16: 1e-1}
LEFT_OUT = (
    r"(new_)?empty|resize_|as_strided.partial|jiterator|argsort",  # their results are not wholly defined
    r"fft|linalg\.(?!vector_norm|cross|vecdot)|special|sparse|svd|pca|lu|cholesky|ormqr|qr|chalf",  # only on the host
    r"histogram|polygamma|mvlgamma|_segment|grid_sampler_3d|nn.functional.(ctc|fractional|max_unpool)",  # likewise
    r"grid_sampler_2d|gradient|nn.functional.(grid_sample|linear_cross)",  # their samples take seconds each
)
# Which of several equal elements they pick is not defined, so only their values are compared.
UNSTABLE = ("topk", "kthvalue", "sort", "msort")


def name_of(info):
    return f"{info.name}.{info.variant_test_name}".rstrip(".")


def spread(items, most):
    items = list(itertools.islice(items, 20 * most))
    return items[:: -(-len(items) // most)] if items else []


def outcome(info, sample):
    """An op's results and its inputs' gradients as plain lists, or the type of its error."""
    arguments = tree_map_only(torch.Tensor, copied, (sample.input, sample.args, sample.kwargs))
    torch.manual_seed(0)
    try:
        results = tree_leaves(info.op(arguments[0], *arguments[1], **arguments[2]))
        results = results[:1] if info.name in UNSTABLE else results
        roots = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad and x.is_floating_point()]
        if roots and info.name not in UNSTABLE:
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
        same = isinstance(got, Exception) and isinstance(expected, Exception) and isinstance(got, type(expected))
        # The device is not bound by the 16-bit kernels that the CPU lacks.
        same = same or (isinstance(got, list) and re.search("not implemented for '(Half|BFloat16)'", str(expected)))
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
            scale = b.to(torch.cdouble).abs().nan_to_num(0, 0, 0).mean().nan_to_num(0).item() if rtol else 0
            try:
                torch.testing.assert_close(a, b, rtol=rtol, atol=rtol * max(2 * scale, 0.1), equal_nan=True)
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


def sweep(path, dtype, most, pattern):
    report = {"on_device": [], "on_host": {}, "differences": {}}
    for info in op_db:
        name = name_of(info)
        if not re.search(pattern, name) if pattern else re.match("|".join(LEFT_OUT), name):
            continue
        if not (samples := samples_of(info, dtype, most)):
            continue
        expected = [outcome(info, sample) for sample in samples]
        with kprof.capture(path) as run:
            got = [outcome(info, sample) for sample in samples]
        for sample, mine, theirs in zip(samples, got, expected, strict=True):
            if text := difference(mine, theirs):
                report["differences"][name] = f"{sample.summary()}: {text}"
        if run.trace.host_fallbacks:
            report["on_host"][name] = list(run.trace.host_fallbacks)
        elif not all(isinstance(each, Exception) for each in expected) or dtype is None:
            report["on_device"].append(name)
    return report


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    trace, dtype_name, count, *chosen = sys.argv[1:]
    print(json.dumps(sweep(trace, getattr(torch, dtype_name, None), int(count), "|".join(chosen)), indent=1))
