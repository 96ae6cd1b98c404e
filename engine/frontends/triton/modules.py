"""The modules that a script gets from `import triton`, by their names."""

import functools
from types import ModuleType
from typing import Any, NoReturn

from kprof.engine.frontends.triton import errors, jit, language
from kprof.engine.frontends.triton.arguments import Reinterpreted
from kprof.engine.frontends.triton.host import driver, helpers, testing, tuning
from kprof.engine.frontends.triton.host.compiled import CompiledKernel
from kprof.engine.frontends.triton.host.descriptor import TensorDescriptor
from kprof.engine.frontends.triton.running import refusal, running

VERSION = "3.6.0"  # the last with both block pointers and tensor descriptors


class _Lacking(errors.Unsupported, AttributeError):
    __module__, __qualname__ = "triton", "Unsupported"


def _of(owner: object, names: str) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names.split()}


def _lacks(module: str, name: str) -> NoReturn:
    problem = f"kprof's Triton lacks {module}.{name}"
    raise refusal(problem, _Lacking) if running().is_kernel else AttributeError(problem)


_TUNING = _of(tuning, "Autotuner Config Heuristics autotune heuristics")
_JIT = _of(jit, "JITFunction KernelInterface") | _of(helpers, "reinterpret") | {"TensorWrapper": Reinterpreted}
_DECORATORS = _of(jit, "jit") | _of(helpers, "constexpr_function")
_RUNTIME_ERRORS = _of(errors, "OutOfResources AutotunerError InterpreterError PTXASError")
_COMPILER_ERRORS = _of(errors, "CompilationError CompileTimeAssertionFailure") | {
    "UnsupportedLanguageConstruct": errors.Unsupported
}
_DRIVER = driver.Driver()

_CONTENTS: dict[str, dict[str, Any]] = {
    "": {
        **_TUNING,
        **_JIT,
        **_DECORATORS,
        **_of(errors, "CompilationError InterpreterError OutOfResources TritonError"),
        **_of(helpers, "cdiv next_power_of_2 set_allocator"),
        "__version__": VERSION,
    },
    ".backends": {},
    ".backends.compiler": _of(driver, "GPUTarget"),
    ".compiler": {**_COMPILER_ERRORS, "CompiledKernel": CompiledKernel},
    ".compiler.compiler": {"CompiledKernel": CompiledKernel},
    ".compiler.errors": _COMPILER_ERRORS,
    ".errors": _of(errors, "TritonError"),
    ".language": language.NAMES,
    ".language.core": language.NAMES,
    ".language.extra": {},
    ".language.extra.cuda": {},
    ".language.extra.cuda.libdevice": language.LIBDEVICE,
    ".language.extra.libdevice": language.LIBDEVICE,
    ".language.libdevice": language.LIBDEVICE,
    ".language.math": language.MATH,
    ".language.random": language.NAMES,
    ".language.standard": language.NAMES,
    ".ops": {},
    ".ops.matmul_perf_model": _of(driver, "early_config_prune estimate_matmul_time"),
    ".runtime": _TUNING | _JIT | _RUNTIME_ERRORS,
    ".runtime.autotuner": _TUNING | _JIT | _RUNTIME_ERRORS,
    # In Triton this name is both a module and the object in it.
    ".runtime.driver": {"driver": _DRIVER, "active": _DRIVER, "utils": _DRIVER.utils},
    ".runtime.errors": _RUNTIME_ERRORS,
    ".runtime.jit": _JIT | _DECORATORS,
    ".testing": {
        **_of(testing, "Benchmark Mark assert_close do_bench do_bench_cudagraph perf_report"),
        "get_dram_gbps": driver.dram_gbps,
    },
    ".tools": {},
    ".tools.tensor_descriptor": {"TensorDescriptor": TensorDescriptor},
}

MODULES: dict[str, ModuleType] = {}
for _path, _names in _CONTENTS.items():
    _name = f"triton{_path}"
    MODULES[_name] = ModuleType(_name)
    vars(MODULES[_name]).update(_names, __getattr__=functools.partial(_lacks, _name))
    if _path:
        _parent, _, _last = _name.rpartition(".")
        setattr(MODULES[_parent], _last, MODULES[_name])
