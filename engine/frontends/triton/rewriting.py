"""A kernel's source as Python that means what Triton's compiler takes it to mean. Its lines and locals stay."""

import ast
import linecache
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from kprof.engine.core.site import describe
from kprof.engine.frontends.triton.errors import CompilationError
from kprof.engine.frontends.triton.language import control
from kprof.engine.frontends.triton.running import MARK
from kprof.trace import text

_REFUSED: dict[type[ast.AST], str] = {
    ast.Break: "break",
    ast.Continue: "continue",
    ast.Try: "try",
    ast.Yield: "yield",
    ast.Lambda: "lambda",
    ast.Global: "global",
    ast.Nonlocal: "nonlocal",
}
#: Among the globals of a rewritten function.
GLOBALS = {MARK: control}


def definition(function: FunctionType) -> ast.FunctionDef:
    """A function's own node in its file."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
            continue
        if (node.decorator_list[0].lineno if node.decorator_list else node.lineno) == code.co_firstlineno:
            return node
    raise CompilationError(f"the source of the kernel {code.co_name} was not found; as in Triton, it must be in a file")


def rewritten(node: ast.FunctionDef, path: str) -> CodeType:
    """All the names that it does not assign are globals. The node is changed."""
    node.decorator_list, node.returns, node.args.defaults = [], None, []
    node.args.kw_defaults = [None] * len(node.args.kwonlyargs)
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    module = ast.Module([_Rewriter(node.name, path).generic_visit(node)], [])  # type: ignore[list-item]
    compiled = compile(ast.fix_missing_locations(module), path, "exec", dont_inherit=True)
    return next(each for each in compiled.co_consts if isinstance(each, CodeType))


def is_constexpr(annotation: Any) -> bool:
    return "constexpr" in (ast.unparse(annotation) if isinstance(annotation, ast.AST) else str(annotation))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, name: str, path: str) -> None:
        self._name, self._path = name, path
        self._hidden = 0

    def visit(self, node: ast.AST) -> Any:
        if type(node) in _REFUSED:
            raise self._refusal(node, f"Triton has no `{_REFUSED[type(node)]}`")
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            raise self._refusal(node, "Triton has no chained comparison; join two with &")
        if isinstance(node, ast.For | ast.While) and node.orelse:
            raise self._refusal(node, "Triton has no `else` after a loop")
        return super().visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        node.value = _call("unpacked" if isinstance(node.targets[0], ast.Tuple) else "assigned", node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None:
            return ast.copy_location(ast.Pass(), node)
        value = self.visit(node.value)
        value = value if is_constexpr(node.annotation) else _call("assigned", value)
        return ast.copy_location(ast.Assign([node.target], value), node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if not isinstance(node.target, ast.Name):
            return self.generic_visit(node)
        old = ast.copy_location(ast.Name(node.target.id, ast.Load()), node.target)
        value = self.visit(ast.copy_location(ast.BinOp(old, node.op, node.value), node))
        return ast.copy_location(ast.Assign([node.target], _call("assigned", value)), node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        call = node.right
        if not (isinstance(node.op, ast.Add) and isinstance(call, ast.Call) and ast.unparse(call.func).endswith("dot")):
            return node
        return ast.copy_location(_call("plus_call", node.left, call.func, *call.args, keywords=call.keywords), node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        return _call("value_of", node.value) if node.attr == "value" else _call("attribute", node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(callee := node.func, ast.Attribute):
            return self.generic_visit(node)
        node.func = ast.Name("")  # what is called needs no unwrapping
        self.generic_visit(node)
        node.func = self.generic_visit(callee)  # type: ignore[assignment]
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("negation", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        op, result = ast.Constant("and" if isinstance(node.op, ast.And) else "or"), node.values[0]
        for following in node.values[1:]:
            name = self._hidden_name()
            first, kept = ast.NamedExpr(ast.Name(name, ast.Store()), result), ast.Name(name, ast.Load())
            result = ast.IfExp(_call("decides", first, op), kept, _call("joined", op, kept, following))
        return ast.copy_location(result, node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.generic_visit(node)
        return ast.copy_location(ast.Expr(_call("asserted", node.test, node.msg or ast.Constant(""))), node)

    def visit_While(self, node: ast.While) -> list[ast.AST]:
        names, name = ast.Constant(tuple(sorted(_deciding(node)))), self._hidden_name()  # type: ignore[arg-type]
        self.generic_visit(node)
        node.test = ast.copy_location(ast.Call(ast.Name(name, ast.Load()), [node.test], []), node.test)
        begun = ast.Assign([ast.Name(name, ast.Store())], _call("While", names))
        return [ast.copy_location(begun, node.test), node]

    def _hidden_name(self) -> str:
        self._hidden += 1
        return f"__{self._hidden}__"

    def _refusal(self, node: Any, problem: str) -> CompilationError:
        return CompilationError(
            text.printable(f"kernel {self._name}, at {describe((self._path, node.lineno))}: {problem}")
        )


def _call(name: str, *args: ast.expr, keywords: Sequence[ast.keyword] = ()) -> ast.expr:
    call = ast.Call(ast.Attribute(ast.Name(MARK, ast.Load()), name, ast.Load()), list(args), list(keywords))
    return ast.copy_location(call, args[0]) if hasattr(args[0], "lineno") else call


def _deciding(loop: ast.While) -> set[str]:
    """The variables that a loop assigns, and on which its end may depend."""
    inner = [node for statement in loop.body for node in ast.walk(statement)]
    needed = set(_names(loop.test))
    for node in inner:
        if isinstance(node, ast.If | ast.While | ast.For):
            needed.update(_names(node.iter if isinstance(node, ast.For) else node.test))
    assignments = [node for node in inner if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign)]
    for _ in assignments:
        for node in assignments:
            if needed.intersection(_names(node, ast.Store)):
                needed.update(_names(node))
    return needed & {name for node in assignments for name in _names(node, ast.Store)}


def _names(node: ast.AST, use: type[ast.expr_context] = ast.expr_context) -> Iterator[str]:
    return (each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, use))
