"""What the Python source shows of a traced `with` or `for` block, in a host function or a kernel program.

A block is traced once, whatever its condition or count. So a `return` inside it, or a Python variable that it
changes for later use, would take effect always and once: a wrong program, with nothing odd in its trace.
"""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType
from typing import NamedTuple

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_INNER_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Block(NamedTuple):
    statement: ast.With | ast.For
    scope: ast.AST  # the function, class or module that it is in


def entered(frame: FrameType) -> Block | None:
    """The block that `frame` is entering, if its source can be found."""
    return _blocks("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))).get(frame.f_lineno)


def jumps(block: Block) -> Iterator[ast.stmt]:
    """Each `return`, `break` and `continue` that leaves the block."""
    return _jumps(block.statement, (ast.Return, ast.Break, ast.Continue))


@lru_cache(maxsize=256)
def carried(block: Block, repeats: bool) -> list[ast.Name]:
    """The block's assignments whose values are read after it or, if it `repeats`, in its next turn."""
    statement = block.statement
    after = [name for name in _names(*ast.iter_child_nodes(block.scope)) if name.lineno > (statement.end_lineno or 0)]
    read = _read_first(after) | (_read_first(_inside(statement)) if repeats else set())
    assigned = _inside(statement) if isinstance(statement, ast.For) else _names(*statement.body)
    return [name for name in assigned if isinstance(name.ctx, ast.Store) and name.id in read]


@lru_cache(maxsize=256)
def starts_afresh(block: Block, variable: str) -> bool:
    """Whether what a variable holds before the block is only left over, and not a default for the block to replace.

    That is so if it comes from an earlier pass through this block, or from one that has ended and has been read since.
    """
    statement, scope = block
    if variable in _read_first(_inside(statement)):
        return False
    names = _names(*ast.iter_child_nodes(scope))
    before = [name for name in names if name.id == variable and name.lineno < statement.lineno]
    stores = [name for name in before if isinstance(name.ctx, ast.Store)]
    if not stores:
        return not any(isinstance(node, ast.arg) and node.arg == variable for node in ast.walk(scope))
    return before[-1] is not stores[-1] and any(
        isinstance(node, ast.With) and node.lineno <= stores[-1].lineno <= (node.end_lineno or 0) < statement.lineno
        for node in ast.walk(scope)
    )


@lru_cache(maxsize=8)
def _blocks(source: str) -> dict[int, Block]:
    """For each line in the head of a `with` or a `for`, that block."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # the file has changed since it was imported
        return {}
    found: dict[int, Block] = {}
    pending: list[tuple[ast.AST, ast.AST]] = [(tree, tree)]
    while pending:
        node, scope = pending.pop()
        if isinstance(node, ast.With | ast.For):
            head = node.iter if isinstance(node, ast.For) else node.items[-1].context_expr
            found |= dict.fromkeys(range(node.lineno, (head.end_lineno or 0) + 1), Block(node, scope))
        inner = node if isinstance(node, _SCOPES) else scope
        pending += [(child, inner) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return found


def _jumps(node: ast.AST, kinds: tuple[type[ast.stmt], ...]) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, kinds):
            yield child
        elif not isinstance(child, (*_SCOPES, ast.expr)):
            yield from _jumps(child, (ast.Return,) if isinstance(child, ast.For | ast.While) else kinds)


def _inside(statement: ast.With | ast.For) -> list[ast.Name]:
    targets = [statement.target] if isinstance(statement, ast.For) else [item.optional_vars for item in statement.items]
    return list(_names(*filter(None, targets), *statement.body))


def _read_first(names: list[ast.Name]) -> set[str]:
    first = {name.id: name for name in reversed(names)}
    return {name.id for name in first.values() if isinstance(name.ctx, ast.Load)}


def _names(*nodes: ast.AST) -> Iterator[ast.Name]:
    """Each read and assignment of a variable, in the order in which Python comes to them."""
    for node in nodes:
        if isinstance(node, ast.Name):
            yield node
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield from _names(ast.copy_location(ast.Name(node.target.id, ast.Load()), node), node.value, node.target)
        elif isinstance(node, ast.Assign):
            yield from _names(node.value, *node.targets)
        elif isinstance(node, ast.NamedExpr):
            yield from _names(node.value, node.target)
        elif isinstance(node, _INNER_SCOPES):
            names = list(_names(*ast.iter_child_nodes(node)))
            own = {name.id for name in names if isinstance(name.ctx, ast.Store)}
            own |= {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
            yield from (name for name in names if name.id not in own)
        elif not isinstance(node, _SCOPES):
            yield from _names(*ast.iter_child_nodes(node))
