"""Kernels that a real Triton has decorated, as in a file that was imported before a capture, run here as well."""

import inspect
import weakref
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from kprof.engine.frontends.patches import Patches
from kprof.engine.frontends.triton.importer import is_tritons

_LAUNCHED = {
    "triton.runtime.jit": ("JITFunction",),
    "triton.runtime.autotuner": ("Autotuner", "Heuristics"),
    "triton.runtime.interpreter": ("InterpretedFunction",),
}
#: By the id of what each stands for, until that is gone. Triton's hash of a kernel reads the sources of all it calls.
_twins: dict[int, Any] = {}


def take_over(real: Mapping[str, ModuleType], patches: Patches) -> None:
    """Send the launches of a real Triton's kernels to the simulator, and answer what a script asks of its driver."""

    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        twin = adopted(kernel)
        result = twin.run(*map(adopted, args), **{name: adopted(value) for name, value in kwargs.items()})
        if hasattr(twin, "best_config"):
            pairs = zip(kernel.configs, twin.configs, strict=False)
            kernel.best_config = next((theirs for theirs, ours in pairs if ours is twin.best_config), twin.best_config)
        return result

    for module, names in _LAUNCHED.items():
        for name in names:
            if kind := getattr(real.get(module), name, None):
                patches.set(kind, "run", run)
                patches.set(kind, "warmup", lambda kernel, *args, **kwargs: adopted(kernel).warmup(*args, **kwargs))
                patches.set(kind, "__call__", lambda kernel, *args, **kwargs: adopted(kernel)(*args, **kwargs))
    for name in ("do_bench", "do_bench_cudagraph") if "triton.testing" in real else ():
        patches.set(real["triton.testing"], name, lambda *a, _name=name, **k: getattr(_own("testing"), _name)(*a, **k))
    if driver := getattr(real.get("triton.runtime.driver"), "driver", None):
        patches.set(type(driver), "active", property(lambda _: _own("runtime.driver").active))


def adopted(value: Any) -> Any:
    """kprof's own for a module, a kernel, a function, a type or a constexpr of a real Triton. Anything else stays."""
    if isinstance(value, ModuleType):
        return _own_module(value)
    if type(value) is tuple:
        items = tuple(map(adopted, value))
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    home = (value if inspect.isfunction(value) or isinstance(value, type) else type(value)).__module__
    if not is_tritons(home or "") or _is_own(value):
        return value
    if (kind := type(value).__name__) == "TensorWrapper":  # a twin that was kept would keep its tensor
        return _own().reinterpret(value.base, adopted(value.dtype))
    if kind == "TensorDescriptor":
        fields = value.base, value.shape, value.strides, value.block_shape, getattr(value, "padding", "zero")
        return _own("tools.tensor_descriptor").TensorDescriptor(*fields)
    if id(value) not in _twins:
        _twins[id(value)] = _twin(value)
        weakref.finalize(value, _twins.pop, id(value), None)
    return _twins[id(value)]


def _own(path: str = "") -> Any:
    from kprof.engine.frontends.triton.modules import MODULES

    return MODULES[f"triton.{path}".rstrip(".")]


def _is_own(value: Any) -> bool:
    """kprof's errors say that they are Triton's."""
    return isinstance(value, type) and issubclass(value, _own().TritonError)


def _own_module(module: ModuleType) -> Any:
    from kprof.engine.frontends.triton.modules import MODULES

    if not is_tritons(module.__name__):
        return module
    return MODULES.get(module.__name__) or _Missing(module.__name__)


def _twin(value: Any) -> Any:
    from kprof.engine.frontends.triton.types import DTYPES

    triton, tl, kind = _own(), _own("language"), type(value).__name__
    function = getattr(value, "fn", value)
    if kind == "constexpr":
        return tl.constexpr(adopted(value.value))
    if kind == "dtype":
        return next((each for each in DTYPES.values() if each.name == value.name), None) or _Missing(value.name)
    if kind == "pointer_type":
        return tl.pointer_type(adopted(value.element_ty))
    if kind == "Heuristics":
        return triton.heuristics(value.values)(adopted(function))
    if kind == "Autotuner":
        return _tuner(value)
    if inspect.isfunction(function) and not is_tritons(function.__module__):
        return (triton.constexpr_function if kind == "ConstexprFunction" else triton.jit)(function)
    home, name = getattr(function, "__module__", ""), getattr(function, "__name__", kind)
    path = "language.extra.libdevice" if "libdevice" in home else "language.math" if "math" in home else "language"
    found = vars(_own(path if home.startswith("triton.language") else "")).get(name)
    return found or _Missing(f"{home}.{name}")


def _tuner(real: Any) -> Any:
    triton = _own()
    configs = [
        triton.Config(
            {name: adopted(value) for name, value in each.kwargs.items()},
            each.num_warps,
            each.num_stages,
            pre_hook=each.pre_hook,
        )
        for each in real.configs
    ]
    pruning = {
        "early_config_prune": real.early_config_prune,
        "perf_model": real.perf_model,
        "top_k": real.configs_top_k,
    }
    hooks = {name: getattr(real, name) for name in ("pre_hook", "post_hook") if vars(real).get(f"user_defined_{name}")}
    return triton.autotune(configs, real.keys, pruning, real.reset_to_zero, **hooks)(adopted(real.fn))


class _Missing:
    """It is an error only if the kernel comes to use it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        from kprof.engine.frontends.triton.errors import Unsupported
        from kprof.engine.frontends.triton.running import refusal

        raise refusal(f"kprof's Triton lacks {self._name}", Unsupported)

    def __getattr__(self, name: str) -> "_Missing":
        if name.startswith("__"):
            raise AttributeError(name)
        return _Missing(f"{self._name}.{name}")
