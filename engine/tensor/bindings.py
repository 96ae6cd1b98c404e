"""A kernel runs after the line that launched it. It must still see that line's variables."""

import contextlib
import dis
import enum
import sys
from collections.abc import Callable
from functools import lru_cache
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from kprof.engine.core.dtypes import DType
from kprof.engine.core.site import is_library
from kprof.engine.core.symbolic import Sym
from kprof.engine.tensor.base import TensorBase

_UNCHANGING = (
    *(NoneType, int, float, complex, str, bytes, range, slice, frozenset, enum.Enum),
    *(np.generic, np.dtype, np.ufunc, DType, Sym, TensorBase),
)


class Callee:
    """An object that stands for a function, as a kernel that another kernel calls does."""

    function: Callable[..., object]


class Bindings:
    """Copies functions, so that the global and enclosing names that they use keep their present objects.

    That is enough for a loop variable. If `shares_state` comes out true, something was reached that can
    change in place, such as a list, or a function assigns to an outer name; then only running at once is.
    """

    def __init__(self) -> None:
        self.shares_state = False
        self._assigns = False
        self._copies: dict[FunctionType, FunctionType] = {}
        self._scopes: dict[int, dict[str, Any]] = {}

    def of_all(self, values: list[Any]) -> list[Any]:
        copies = list(map(self._of, values))
        self.shares_state |= self._assigns
        return values if self._assigns else copies  # an assignment has to reach the real variable

    def _of(self, value: Any) -> Any:
        if isinstance(value, _UNCHANGING):
            return value
        if isinstance(value, Callee):
            return self._of(value.function)
        if isinstance(value, FunctionType):
            return value if is_library(value.__code__.co_filename) else self._function(value)
        if isinstance(value, tuple):
            items = tuple(map(self._of, value))
            return items if type(value) is tuple else value
        self.shares_state |= not is_installed(value)
        return value

    def _function(self, function: FunctionType) -> FunctionType:
        if function in self._copies:
            return self._copies[function]
        code, outer = function.__code__, function.__globals__
        loaded, assigned_globals, assigned_cells = _names(code)
        self._assigns |= assigned_globals or not assigned_cells.isdisjoint(code.co_freevars)
        if id(outer) not in self._scopes:  # with no object that it does not name: a launch must not keep those alive
            harmless = (ModuleType, int, float, str)
            self._scopes[id(outer)] = {k: v for k, v in outer.copy().items() if k[:2] == "__" or type(v) in harmless}
        scope, cells = self._scopes[id(outer)], tuple(CellType() for _ in code.co_freevars)
        copy = self._copies[function] = FunctionType(code, scope, function.__name__, None, cells)
        scope.update({name: self._of(outer[name]) for name in loaded if name in outer})
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it is not assigned yet
                cell.cell_contents = self._of(original.cell_contents)
        copy.__defaults__ = self._of(function.__defaults__)
        copy.__kwdefaults__ = {name: self._of(value) for name, value in (function.__kwdefaults__ or {}).items()}
        return copy


def is_installed(value: object) -> bool:
    """Whether it is a module, class or built-in function of Python, of a library or of kprof."""
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType | NoneType)
    module = sys.modules.get(value.__module__) if isinstance(value, type) else value
    if not isinstance(module, ModuleType) or module.__name__ == "__main__":
        return False
    path = getattr(module, "__file__", None)
    return path is None or is_library(path) or module.__name__.partition(".")[0] == "kprof"


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[frozenset[str], bool, frozenset[str]]:
    """Of code and the functions in it: the globals read, whether any is assigned, and the cells assigned."""
    steps = list(dis.get_instructions(code))
    loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    assigns = any(step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") for step in steps)
    cells = {step.argval for step in steps if step.opname in ("STORE_DEREF", "DELETE_DEREF")}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            more_loaded, more_assigns, more_cells = _names(inner)
            loaded, assigns, cells = loaded | more_loaded, assigns or more_assigns, cells | more_cells
    return frozenset(loaded), assigns, frozenset(cells)
