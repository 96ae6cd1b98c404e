"""The modules that a script gets from `import triton`, by their names."""

from typing import Any

from kprof.engine.frontends.triton import errors, jit
from kprof.engine.frontends.triton.language import NAMES


def cdiv(x: Any, y: Any) -> Any:
    return (x + y - 1) // y


def next_power_of_2(n: int) -> int:
    return 1 << (int(n) - 1).bit_length() if n > 0 else 0


MODULES: dict[str, dict[str, Any]] = {
    "triton": {
        "jit": jit.jit,
        "JITFunction": jit.JITFunction,
        "CompilationError": errors.CompilationError,
        "cdiv": cdiv,
        "next_power_of_2": next_power_of_2,
    },
    "triton.language": NAMES,
}
