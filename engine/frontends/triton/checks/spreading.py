"""Wrapping an op so that its result has the marks that it should. The op itself knows nothing of them."""

import functools
from collections.abc import Callable
from typing import Any, cast

from kprof.engine.frontends.triton.checks import rules
from kprof.engine.frontends.triton.checks.marks import marked
from kprof.engine.frontends.triton.commands import Function
from kprof.engine.frontends.triton.types import Shape
from kprof.engine.frontends.triton.values import Affine, Tile, tensor
from kprof.engine.sim.marks.floats import looks_odd
from kprof.engine.sim.marks.rules import lanewise
from kprof.engine.sim.marks.spreading import CHOOSING, marks_of
from kprof.engine.sim.marks.wraps import WRAPPING


def followed(function: Callable[..., Any], op: str) -> Callable[..., Any]:
    rule = rules.RULES.get(op, lanewise)
    can_make, can_wrap = rule is not rules.moving and op not in CHOOSING and "_as_" not in op, op in WRAPPING

    def is_suspect(args: tuple[Any, ...], result: tensor) -> bool:
        if (kind := result.dtype.kind) == "f":
            return can_make and (data := result._data) is not None and looks_odd(op, data)
        return can_wrap and kind in "iu" and _may_wrap(op, args, result)

    def with_marks(args: tuple[Any, ...], options: dict[str, Any], result: tensor, position: int | None) -> tensor:
        call = rules.Invocation(op, function, args, options, result, position)
        is_odd = result.dtype.kind == "f" and is_suspect(args, result) and not (op == "cast" and call.named["bitcast"])
        return marked(result, marks_of(call, rule, is_odd))

    @functools.wraps(function)
    def wrapper(*args: Any, **options: Any) -> Any:
        result = function(*args, **options)
        for each in (*args, *options.values()) if options else args:
            if isinstance(each, tensor) and each._marks is not None:
                break
        else:
            if not (isinstance(result, tensor) and is_suspect(args, result)):
                return result
        if type(result) is tuple:
            return tuple(with_marks(args, options, each, at) for at, each in enumerate(result))
        return with_marks(args, options, result, None) if isinstance(result, tensor) else result

    return wrapper


def moving(function: Function) -> Function:
    """For a step inside an op, which only moves lanes."""
    return cast(Function, followed(function, "move"))


def stretched(value: tensor, shape: Shape) -> tensor:
    return marked(value._stretched(shape), value._marks)


def _may_wrap(op: str, args: tuple[Any, ...], result: tensor) -> bool:
    """The quick test, for an op of `WRAPPING` that gave integers."""
    if result.dtype.itemsize == 8 or (type(result) is Affine and result.shape):  # indexes stay affine only if they fit
        return False
    if type(result) is Tile:
        return result._data is not None
    numbers = [each.base if type(each) is Affine else each for each in args[: 1 if op == "cast" else 2]]
    is_plain = len(numbers) == WRAPPING[op][0].count("{}") and all(type(each) is int for each in numbers)
    return not is_plain or bool(WRAPPING[op][1](*numbers) != result.base)
