"""Giving a fused kernel the name that a person would give it."""

from collections.abc import Sequence

import numpy as np

from kprof.engine.graph.node import Node
from kprof.engine.ir.program import SOFTMAXES

_SILENT = ("cast", "copy", "assign", "fill", "arange", "")  # named only when nothing else happens
_MOST_WORDS = 4
_ARITHMETIC = {"add", "sub", "mul", "div", "pow", "neg"}
_GELUS = {"tanh": (0.044715,), "erf": (2**0.5, 0.5**0.5)}  # each form's function, and the constants that give it away

# What people write out by hand: its name, a choice of ops for each step that it needs, and ops that it absorbs.
_IDIOMS: list[tuple[str, list[set[str]], set[str]]] = [
    ("log_softmax", [{"max"}, {"exp"}, {"sum"}, {"log"}], {"sub"}),
    ("softmax", [{"exp"}, {"sum"}, {"div"}], {"max", "sub"}),
    ("layer_norm", [{"mean", "sum"}, {"sub"}, {"sqrt", "rsqrt", "std"}, {"div", "rsqrt"}], {"var", *_ARITHMETIC}),
    ("rms_norm", [{"mean", "sum"}, {"sqrt", "rsqrt"}, {"div", "rsqrt"}, {"mul", "pow"}], _ARITHMETIC),
]


def kernel_name(nodes: Sequence[Node]) -> str:
    """`nodes` are in order, with the one that is written last."""
    if softmax := next((node for node in reversed(nodes) if node.kind in SOFTMAXES), None):
        # Whatever makes its mask or lays out its result is a part of it.
        return softmax.label if softmax.kind == "blend" else f"{softmax.label}_logsumexp"
    labels = [node.label for node in nodes]
    words = [label for label in labels if label not in _SILENT]
    root = nodes[-1]
    # An idiom broadcasts its reductions back, so its result is as large as what they read.
    if any(node.kind == "reduce" and len(node.sources[0].shape) <= len(root.shape) for node in nodes):
        for name, steps, absorbed in _IDIOMS:
            if all(step.intersection(words) for step in steps):
                words = _replace(words, name, absorbed.union(*steps))
                break
    for curve, constants in _GELUS.items():
        if curve in words and any(_uses_constant(nodes, constant) for constant in constants):
            before = words[: next(at for at, word in enumerate(words) if word in ("mul", "div", "pow", curve))]
            words = before + _replace(words[len(before) :], "gelu", {curve, *_ARITHMETIC})
    words = list(dict.fromkeys(words))
    if len(words) > _MOST_WORDS:
        main = [node.label for node in nodes if node.kind in ("reduce", "matmul") and node.label in words]
        kept = set(main[:1]) | set(words[: _MOST_WORDS - 1])
        words = [word for word in words if word in kept] + ["etc"]
    return "_".join(words) or next((label for label in reversed(labels) if label), "copy")


def _replace(words: list[str], name: str, absorbed: set[str]) -> list[str]:
    start = next(at for at, word in enumerate(words) if word in absorbed)
    return [*words[:start], name, *(word for word in words[start:] if word not in absorbed)]


def _uses_constant(nodes: Sequence[Node], value: float) -> bool:
    constants = (source.node for node in nodes for source in node.sources if source.node.kind == "const")
    return any(abs(float(np.frombuffer(node.data, node.dtype.dtype)[0]) - value) < 1e-3 for node in constants)
