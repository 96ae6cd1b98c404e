"""A kernel's second form, for `--check`, in which each operator and each op of the language carries marks.

The first form runs without `--check` and in trials, and so pays nothing.
"""

import ast
import operator
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from kprof.engine.frontends.triton.checks.spreading import followed
from kprof.engine.frontends.triton.language import LIBDEVICE, NAMES, control, products
from kprof.engine.frontends.triton.running import MARK
from kprof.engine.frontends.triton.values import tensor

#: The modules whose functions see to marks themselves, or give none; and other such functions.
_APART = {"atomics", "blocks", "combining", "control", "debugging", "descriptors", "lacking", "memory"}
_UNMARKED = {"program_id", "num_programs", "zeros", "zeros_like", "get_int_dtype", "to_tensor"}
_UNMARKED |= {"multiple_of", "max_contiguous", "max_constancy"}
_SYNONYMS = {"fdiv": "div", "div_rn": "div", "sqrt_rn": "sqrt", "fast_dividef": "div", "fast_logf": "log"}
_OPERATORS: dict[type[ast.AST], tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("sub", operator.sub),
    ast.Mult: ("mul", operator.mul),
    ast.Div: ("div", operator.truediv),
    ast.FloorDiv: ("floordiv", operator.floordiv),
    ast.Mod: ("mod", operator.mod),
    ast.BitAnd: ("and", operator.and_),
    ast.BitOr: ("or", operator.or_),
    ast.BitXor: ("xor", operator.xor),
    ast.LShift: ("shl", operator.lshift),
    ast.RShift: ("shr", operator.rshift),
    ast.USub: ("neg", operator.neg),
    ast.Invert: ("not", operator.invert),
    ast.Lt: ("lt", operator.lt),
    ast.LtE: ("le", operator.le),
    ast.Gt: ("gt", operator.gt),
    ast.GtE: ("ge", operator.ge),
    ast.Eq: ("eq", operator.eq),
    ast.NotEq: ("ne", operator.ne),
}


def _followed(function: Callable[..., Any], op: str) -> Callable[..., Any]:
    return followed(function, _SYNONYMS.get(op, op))


_FOLLOWED: dict[Callable[..., Any], Callable[..., Any]] = {
    function: _followed(function, op)
    for op, function in (
        *LIBDEVICE.items(),
        *NAMES.items(),
        *((op, getattr(tensor, f"logical_{op}")) for op in ("and", "or")),
    )
    if type(function) is FunctionType and function.__module__.rpartition(".")[2] not in _APART and op not in _UNMARKED
}
_indexed, _add = _followed(operator.getitem, "getitem"), _followed(operator.add, "add")
_JOINED = {op: _followed(lambda a, b, op=op: control.joined(op, a, b), op) for op in ("and", "or")}


def _function(function: Any) -> Any:
    """What is called in place of a function. One that is no op is called as it is, from the kernel's own frame."""
    if type(function) is MethodType and function.__func__ in _FOLLOWED:
        return MethodType(_FOLLOWED[function.__func__], function.__self__)
    return _FOLLOWED.get(function, function) if type(function) is FunctionType else function


def _plus_call(total: Any, function: Any, *args: Any, **options: Any) -> Any:
    if products.accumulates(total, function, args, options):
        return _FOLLOWED[function](*args, total, **options)
    return _add(total, _function(function)(*args, **options))


_OF_PYTHON: dict[Callable[..., Any], Callable[..., Any]] = {
    control.plus_call: _plus_call,
    control.joined: lambda op, first, second: _JOINED[op](first, second),
    control.negation: _followed(control.negation, "not"),
}
_FOLLOWED |= _OF_PYTHON | {
    control.BUILTINS[op[:3]]: _followed(control.BUILTINS[op[:3]], op) for op in ("minimum", "maximum")
}

#: Among the globals of a kernel.
FOLLOWING: dict[str, Any] = {
    **{f"__{node.__name__}__": _followed(function, op) for node, (op, function) in _OPERATORS.items()},
    "__Call__": _function,
    "__Subscript__": lambda value, key: _indexed(value, key) if isinstance(value, tensor) else value[key],
    "__T__": lambda value: _FOLLOWED[NAMES["trans"]](value) if isinstance(value, tensor) else value.T,
}


class Follower(ast.NodeTransformer):
    """It takes a kernel that has been rewritten. Each command stays on the line that it has there."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return _operation(node, node.op, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return node if isinstance(node.operand, ast.Constant) else _operation(node, node.op, node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        return _operation(node, node.ops[0], node.left, node.comparators[0])

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        return _call(node, "Subscript", node.value, node.slice) if isinstance(node.ctx, ast.Load) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        return _call(node, "T", node.value) if node.attr == "T" and isinstance(node.ctx, ast.Load) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        callee = node.func
        if isinstance(callee, ast.Attribute):
            if getattr(callee.value, "id", "") == MARK and getattr(control, callee.attr) not in _OF_PYTHON:
                return node
            # Python puts the call of a method on the line of its name.
            node.lineno, node.col_offset = callee.end_lineno or node.lineno, 0
        node.func = _call(callee, "Call", callee)
        return node


def _operation(node: ast.expr, op: ast.AST, *operands: ast.expr) -> ast.expr:
    return _call(node, type(op).__name__, *operands) if type(op) in _OPERATORS else node


def _call(node: ast.expr, name: str, *args: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(f"__{name}__", ast.Load()), list(args), []), node)
