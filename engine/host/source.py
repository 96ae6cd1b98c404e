"""Mistakes in a `when` or a `loop` that only the Python source shows.

A block is traced once, whatever its condition or count. So a `return` inside it, or a Python variable that it
changes for later use, would take effect always and once: a wrong function, with nothing odd in its trace.
"""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType

from kprof.engine.core.errors import HostError
from kprof.engine.core.site import describe

Block = ast.With | ast.For

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_INNER_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def check_block(frame: FrameType) -> None:
    """Check the statement that `frame` is entering, if its source can be found."""
    path = frame.f_code.co_filename
    found = _blocks("".join(linecache.getlines(path, frame.f_globals))).get(frame.f_lineno)
    if found is None:
        return
    block, scope = found
    if isinstance(block, ast.With) and (jump := next(_jumps(block, (ast.Return, ast.Break, ast.Continue)), None)):
        raise HostError(
            f"at {describe((path, jump.lineno))}: Python's `{type(jump).__name__.lower()}` would leave host.when "
            "whatever the condition; call host.return_, or put what follows under the opposite condition"
        )
    for name in _carried(block, scope):
        if name.id in frame.f_locals:
            raise HostError(
                f"at {describe((path, name.lineno))}: the Python variable {name.id!r} would change once, while "
                "the block is traced, and not when it runs; keep it in host.scratch"
            )


@lru_cache(maxsize=8)
def _blocks(source: str) -> dict[int, tuple[Block, ast.AST]]:
    """For each line in the head of a `with` or a `for`, that statement and the function that it is in."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # the file has changed since it was imported
        return {}
    found: dict[int, tuple[Block, ast.AST]] = {}
    pending: list[tuple[ast.AST, ast.AST]] = [(tree, tree)]
    while pending:
        node, scope = pending.pop()
        if isinstance(node, Block):
            head = node.iter if isinstance(node, ast.For) else node.items[-1].context_expr
            found |= dict.fromkeys(range(node.lineno, (head.end_lineno or 0) + 1), (node, scope))
        inner = node if isinstance(node, _SCOPES) else scope
        pending += [(child, inner) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return found


def _jumps(node: ast.AST, kinds: tuple[type[ast.stmt], ...]) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, kinds):
            yield child
        elif not isinstance(child, (*_SCOPES, ast.expr)):
            yield from _jumps(child, (ast.Return,) if isinstance(child, ast.For | ast.While) else kinds)


@lru_cache(maxsize=256)
def _carried(block: Block, scope: ast.AST) -> list[ast.Name]:
    """The block's assignments whose values are read after it, or in a loop's next turn."""
    inside = list(_names(*([block.target] if isinstance(block, ast.For) else []), *block.body))
    after = [name for name in _names(*ast.iter_child_nodes(scope)) if name.lineno > (block.end_lineno or 0)]
    read = _read_first(after) | (_read_first(inside) if isinstance(block, ast.For) else set())
    return [name for name in inside if isinstance(name.ctx, ast.Store) and name.id in read]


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
        elif isinstance(node, _INNER_SCOPES):
            names = list(_names(*ast.iter_child_nodes(node)))
            own = {name.id for name in names if isinstance(name.ctx, ast.Store)}
            own |= {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
            yield from (name for name in names if name.id not in own)
        elif not isinstance(node, _SCOPES):
            yield from _names(*ast.iter_child_nodes(node))
