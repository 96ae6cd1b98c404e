"""TorchScript. Its ops are dispatched like any others, but parts of its C++ read tensors through their addresses."""

from collections.abc import Callable
from typing import Any

import torch

from kprof.engine.frontends.imports import when_imported
from kprof.engine.frontends.patches import Patches
from kprof.engine.frontends.pytorch.dispatch import Catcher
from kprof.engine.runtime import context

_CONVERTERS = (
    (torch.jit, ("trace", "trace_module", "freeze", "optimize_for_inference")),
    (torch.jit.RecursiveScriptModule, ("save", "save_to_buffer")),
    (torch._C.ScriptFunction, ("save", "save_to_buffer")),
)
_READERS = ("prim::tolist", "prim::Print", "aten::str", "aten::tensor_split")


def install(patches: Patches, catcher: Catcher) -> None:
    def on_host(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with catcher.aside():
            return function(*args, **kwargs)

    def called(call: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if reader := _reader_in(function):
            context.current().note_fallback(reader.replace("::", "."))
            return on_host(call, function, *args, **kwargs)
        return call(function, *args, **kwargs)

    for owner, names in _CONVERTERS:
        for name in names:
            patches.wrap(owner, name, on_host)
    patches.enter_context(when_imported("torch.onnx", lambda: patches.wrap(torch.onnx, "export", on_host)))
    for kind in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        patches.wrap(kind, "__call__", called)


def _reader_in(function: Any) -> str | None:
    if "_kprof_reader" not in vars(function):
        graph = function.inlined_graph
        function._kprof_reader = next((kind for kind in _READERS if graph.findNode(kind)), None)
    found: str | None = function._kprof_reader
    return found
