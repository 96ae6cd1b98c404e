"""A kernel runs after the line that launched it. It should still see that line's variables."""

import dis
from functools import lru_cache
from types import CellType, CodeType, FunctionType

from kprof.engine.tensor.base import TensorBase

_REBINDING = {"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF"}


def as_of_now(function: FunctionType) -> FunctionType:
    """A copy whose global and enclosing names keep their present objects, as a loop variable would not.

    A function that assigns to such names is left as it is, so that its assignments still arrive.
    """
    names, assigned = _names(function.__code__)
    if assigned.intersection((*names, *function.__code__.co_freevars)):
        return function
    # Not the tensors that it does not name: a launch must not keep them alive.
    scope = {k: v for k, v in function.__globals__.copy().items() if k in names or not issubclass(type(v), TensorBase)}
    cells = tuple(map(_copied, function.__closure__ or ()))
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _copied(cell: CellType) -> CellType:
    try:
        return CellType(cell.cell_contents)
    except ValueError:  # not assigned yet
        return cell


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The global names that code and the functions inside it may use, and the outer names that they assign."""
    names = set(code.co_names)
    assigned = {step.argval for step in dis.get_instructions(code) if step.opname in _REBINDING}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            more, more_assigned = _names(inner)
            names |= more
            assigned |= more_assigned
    return frozenset(names), frozenset(assigned)
