"""Keeping PyTorch and kprof's Triton apart.

PyTorch imports Triton's compiler whenever `import triton` succeeds, and keeps what it finds for good. So its own
imports get what they would without kprof: the real Triton, or none.
"""

import builtins
import functools
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from kprof.engine.frontends.patches import Patches
from kprof.engine.frontends.triton.importer import is_tritons, standing_aside

_RUNTIME, _HELPERS = "torch._inductor.runtime", "torch._inductor.runtime.triton_helpers"


def install(patches: Patches) -> None:
    patches.wrap(builtins, "__import__", _imported)
    for owner in (torch.library, torch._library.triton):
        patches.wrap(owner, "wrap_triton", _wrapped)


def _imported(
    load: Callable[..., Any], name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    asker = str(globals.get("__name__")) if type(globals) is dict else ""
    if is_tritons(asker) or (is_tritons(name) and not level and asker.startswith("torch.")):
        with standing_aside():
            return load(name, globals, locals, fromlist, level)
    if fromlist and name.startswith(_RUNTIME) and not asker.startswith("torch."):
        if name == _HELPERS:
            return _helpers()
        if name == _RUNTIME and "triton_helpers" in fromlist:
            others = load(name, globals, locals, [each for each in fromlist if each != "triton_helpers"] or ["__doc__"])
            return SimpleNamespace(**vars(others) | {"triton_helpers": _helpers()})
    return load(name, globals, locals, fromlist, level)


@functools.cache
def _helpers() -> ModuleType:
    """A second copy of Inductor's library for kernels, made with kprof's Triton. PyTorch never sees it."""
    from kprof.engine.frontends.triton.modules import MODULES

    triton, tl = MODULES["triton"], MODULES["triton.language"]
    given = SimpleNamespace(
        triton=triton,
        tl=tl,
        math=tl.math,
        libdevice=tl.extra.libdevice,
        JITFunction=triton.JITFunction,
        builtins_use_semantic_kwarg=True,
        _log2=triton.constexpr_function(lambda n: n.bit_length() - 1),
    )

    def load(name: str, *args: Any) -> Any:
        return given if name == "triton_compat" else builtins.__import__(name, *args)

    spec = importlib.util.spec_from_file_location(
        "triton_helpers", f"{torch.__path__[0]}/_inductor/runtime/triton_helpers.py"
    )
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": load}
    spec.loader.exec_module(module)
    return module


def _wrapped(wrap: Callable[[Any], Any], kernel: Any) -> Any:
    """It makes a kernel traceable, and nothing is traced during a recording."""
    jit = sys.modules.get("kprof.engine.frontends.triton.jit")
    return kernel if jit and isinstance(kernel, jit.KernelInterface) else wrap(kernel)
