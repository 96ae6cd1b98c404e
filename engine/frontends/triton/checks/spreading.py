"""Wrapping an op so that its result has the marks that it should. The op itself knows nothing of them."""

import functools
from collections.abc import Callable
from typing import Any, cast

from kprof.engine.frontends.triton.checks import floats, rules, wraps
from kprof.engine.frontends.triton.checks.marks import Kind, Marks, marked
from kprof.engine.frontends.triton.checks.rules import Call, Rule
from kprof.engine.frontends.triton.commands import Function
from kprof.engine.frontends.triton.types import Shape
from kprof.engine.frontends.triton.values import tensor

_FLOAT_KINDS: tuple[Kind, ...] = ("inf", "nan")
#: They only hand on numbers that they were given.
_CHOOSING = {
    "neg",
    "pos",
    "abs",
    "max",
    "min",
    "maximum",
    "minimum",
    "clamp",
    "sort",
    "topk",
    "where",
    "gather",
    "full",
}


def followed(function: Callable[..., Any], op: str, rule: Rule) -> Callable[..., Any]:
    can_make, can_wrap = rule is not rules.moving and op not in _CHOOSING and "_as_" not in op, op in wraps.WRAPPING

    def is_suspect(args: tuple[Any, ...], result: tensor) -> bool:
        if (kind := result.dtype.kind) == "f":
            return can_make and (data := result._data) is not None and floats.looks_odd(op, data)
        return can_wrap and kind in "iu" and wraps.may_wrap(op, args, result)

    @functools.wraps(function)
    def wrapper(*args: Any, **options: Any) -> Any:
        result = function(*args, **options)
        for each in (*args, *options.values()) if options else args:
            if isinstance(each, tensor) and each._marks is not None:
                break
        else:
            if not (isinstance(result, tensor) and is_suspect(args, result)):
                return result
        if isinstance(result, tensor):
            return _with_marks(Call(op, function, args, options, result, None), rule, can_make)
        if type(result) is not tuple:
            return result
        calls = (Call(op, function, args, options, each, at) for at, each in enumerate(result))
        return tuple(_with_marks(call, rule, can_make) for call in calls)

    return wrapper


def moving(function: Function) -> Function:
    """For a step inside an op, which only moves lanes."""
    return cast(Function, followed(function, "move", rules.moving))


def stretched(value: tensor, shape: Shape) -> tensor:
    return marked(value._stretched(shape), value._marks)


def _with_marks(call: Call, rule: Rule, can_make: bool) -> tensor:
    found: Marks = {}
    if mark := rules.passed_on(call, rule, "undefined-read"):
        found["undefined-read"] = mark
    if call.result.dtype.kind != "f":
        if mark := wraps.wrapped(call, rules.passed_on(call, rule, "overflow")):
            found["overflow"] = mark
        return marked(call.result, found)
    data = call.result._data
    can_make = can_make and data is not None and floats.looks_odd(call.op, data)
    for kind in _FLOAT_KINDS:
        makes = can_make and not (call.op == "cast" and (kind == "nan" or call.named["bitcast"]))
        if (makes or rules.marks_among(call, kind)) and (mark := floats.special(call, rule, kind, makes, found)):
            found[kind] = mark
    return marked(call.result, found)
