"""Ops that are computed by the functions which define them in ONNX."""

from typing import Any

from kprof.engine.frontends.onnx.ops.table import op


@op(
    "AffineGrid",
    "BlackmanWindow",
    "CausalConvWithState",
    "CenterCropPad",
    "DynamicQuantizeLinear",
    "GroupedMatMul",
    "HammingWindow",
    "HannWindow",
    "LinearAttention",
    "LogCumSumExp",
    "MeanVarianceNormalization",
    "Pack",
    "RotaryEmbedding",
    "Unpack",
    "ai.onnx.preview.FlexAttention",
)
@op("GeGLU", label="geglu")
@op("SwiGLU", label="swiglu")
def by_definition(*inputs: Any, **attributes: Any) -> Any:
    return NotImplemented
