"""The functions of `triton.language`. Importing this package fills `commands.NAMES`."""

from kprof.engine.frontends.triton import types
from kprof.engine.frontends.triton.commands import NAMES
from kprof.engine.frontends.triton.constant import constexpr
from kprof.engine.frontends.triton.language import arithmetic, control, making, memory
from kprof.engine.frontends.triton.values import tensor

__all__ = ["NAMES", "arithmetic", "control", "making", "memory"]

NAMES.update(types.DTYPES, constexpr=constexpr, tensor=tensor)
NAMES.update(dtype=types.dtype, pointer_type=types.pointer_type, block_type=types.block_type)
