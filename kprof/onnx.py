"""ONNX models on kprof's device, through `onnx.backend.base.Backend`."""

try:
    from kprof.engine.frontends.onnx.backend import Backend
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "onnx":
        raise
    raise ModuleNotFoundError("kprof.onnx needs the onnx extra: pip install '.[onnx]'", name="onnx") from None

__all__ = ["Backend"]
