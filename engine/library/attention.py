"""Scaled dot-product attention, on tensors (batch, heads, length, depth)."""

import math

from kprof.engine.core.dtypes import BOOL
from kprof.engine.graph.node import composite
from kprof.engine.tensor.tensor import Tensor


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, causal: bool = False, scale: float | None = None
) -> tuple[Tensor, Tensor]:
    """The result, and the logsumexp of each row of scores. A row that is wholly masked gives 0 for both."""
    with composite("attention"):
        scores = _masked(_grouped(q, k)._widened() @ k.expand_dims(2)._widened().mT, q, k, mask, causal, scale)
        top = scores.max(-1, keepdims=True)
        top = (top == -math.inf).where(0, top)
        powers = (scores - top).exp()
        total = powers.sum(-1, keepdims=True)
        total = (total == 0).where(1, total)
        out = ((powers / total) @ v.expand_dims(2)._widened()).astype(q.dtype)
        return out.reshape(*q.shape[:3], v.shape[3]), (top + total.log()).reshape(q.shape[:3])


def attention_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    with composite("attention_backward"):
        qs, gs, outs = (_grouped(x, k)._widened() for x in (q, grad, out))
        ks, vs = (x.expand_dims(2)._widened() for x in (k, v))
        weights = (_masked(qs @ ks.mT, q, k, mask, causal, scale) - _grouped(logsumexp, k).expand_dims(-1)).exp()
        slopes = weights * (gs @ vs.mT - (gs * outs).sum(-1, keepdims=True)) * _scale(q, scale)
        dq, dk, dv = (slopes @ ks).reshape(q.shape), (slopes.mT @ qs).sum(2), (weights.mT @ gs).sum(2)
        return dq.astype(q.dtype), dk.astype(k.dtype), dv.astype(v.dtype)


def _grouped(x: Tensor, k: Tensor) -> Tensor:
    """With the heads that share a key's on an axis of their own."""
    return x.reshape(x.shape[0], k.shape[1], x.shape[1] // max(1, k.shape[1]), *x.shape[2:])


def _scale(q: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(max(1, q.shape[3])) if scale is None else scale


def _masked(products: Tensor, q: Tensor, k: Tensor, mask: Tensor | None, causal: bool, scale: float | None) -> Tensor:
    scores = products * _scale(q, scale)
    if mask is not None:
        mask = _grouped(mask.broadcast_to((*q.shape[:3], k.shape[2])), k)
        scores = mask.where(scores, -math.inf) if mask.dtype is BOOL else scores + mask.astype(scores.dtype)
    if causal:
        scores = (Tensor.arange(k.shape[2]) <= Tensor.arange(q.shape[2]).expand_dims(1)).where(scores, -math.inf)
    return scores
