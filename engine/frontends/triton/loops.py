"""What a kernel's source says of its loops: the variables that they carry, and those that decide when they end."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

_Assignment = ast.Assign | ast.AugAssign | ast.AnnAssign


def carried(function: ast.FunctionDef) -> dict[ast.AST, list[str]]:
    """For each loop that is not unrolled, the variables that it assigns and that surely have a value before it."""
    found: dict[ast.AST, list[str]] = {}

    def visit(block: list[ast.stmt], outer: set[str]) -> None:
        bound = set(outer)
        for node in block:
            is_ranged = isinstance(node, ast.For) and isinstance(node.iter, ast.Call)
            if isinstance(node, ast.While) or (is_ranged and _callee(node) == "range"):
                counters = {
                    name for each in ast.walk(node) if isinstance(each, ast.For) for name in _names(each.target)
                }
                found[node] = sorted(bound.intersection(_names(node, ast.Store)) - counters)
            if isinstance(node, _Assignment) and node.value is not None:
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                bound.update(name for target in targets for name in _names(target, ast.Store))
            for field in ("body", "orelse"):
                visit(getattr(node, field, []), bound)

    visit(function.body, {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)})
    return found


def strays(function: ast.FunctionDef, loops: Iterable[ast.AST]) -> set[ast.Name]:
    """The uses of a variable outside the only loops that assign it."""
    insides = [set(ast.walk(ast.Module(loop.body, []))) for loop in loops]  # type: ignore[attr-defined]
    names = [each for each in ast.walk(function) if isinstance(each, ast.Name)]
    parameters = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
    scopes: dict[str, list[list[set[ast.AST]]]] = {}  # the loops around each assignment
    for name in names:
        if isinstance(name.ctx, ast.Store) and name.id not in parameters:
            scopes.setdefault(name.id, []).append([inside for inside in insides if name in inside])
    uses = (name for name in names if isinstance(name.ctx, ast.Load) and name.id in scopes)
    return {use for use in uses if not any(all(use in inside for inside in around) for around in scopes[use.id])}


def deciding(loop: ast.While) -> tuple[Any, bool]:
    """The variables that it assigns and on which its end may depend, and whether a call is given any other one.

    Through a store or an atomic, such a one may end it too.
    """
    inner = [node for statement in loop.body for node in ast.walk(statement)]
    needed = set(_names(loop.test))
    for node in inner:
        if isinstance(node, ast.If | ast.While | ast.For):
            needed.update(_names(node.iter if isinstance(node, ast.For) else node.test))
    assignments = [node for node in inner if isinstance(node, _Assignment)]
    for _ in assignments:
        for node in assignments:
            if needed.intersection(_names(node, ast.Store)):
                needed.update(_names(node))
    assigned = {name for node in assignments for name in _names(node, ast.Store)}
    passed = {name for node in inner if isinstance(node, ast.Call) for name in _names(node)}
    return tuple(sorted(needed & assigned)), bool(passed & assigned - needed)


def _callee(loop: Any) -> str:
    return ast.unparse(loop.iter.func).rpartition(".")[2]


def _names(node: ast.AST, use: type[ast.expr_context] = ast.expr_context) -> Iterator[str]:
    return (each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, use))
