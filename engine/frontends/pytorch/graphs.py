"""Running an exported graph node by node, each at the line and in the modules that it was traced from."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from kprof.engine.core import site
from kprof.engine.core.site import Line, Region, Site

Graph = Callable[..., Any]

_FRAME = re.compile(r'^\s*File "(.+)", line (\d+)', re.MULTILINE)
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")  # on whichever machine made the export


class Interpreter:
    """`at` is the node that is running, and its place, for messages."""

    def __init__(self) -> None:
        self.at: tuple[Any, Site] | None = None
        self._outermost = site.here().region
        self._open: list[tuple[str, Region]] = []

    def run(self, module: Any, *arguments: Any) -> Any:
        nodes, given, around = list(module.graph.nodes), iter(arguments), site.here()
        last_user = {used: node for node in nodes for used in (node, *node.all_input_nodes)}
        values: dict[Any, Any] = {}
        for node in nodes[:-1]:
            if node.op == "placeholder":
                values[node] = next(given)
            elif node.op == "get_attr":
                values[node] = functools.partial(self.run, module.get_submodule(node.target))
            else:
                values[node] = self._call(node, values, around)
            for used in (node, *node.all_input_nodes):
                if last_user[used] is node:  # a tensor that is still held could be neither fused nor planned
                    del values[used]
        return map_arg(nodes[-1].args[0], values.__getitem__)

    def _call(self, node: Any, values: dict[Any, Any], around: Site) -> Any:
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        modules = node.meta.get("nn_module_stack")
        place = Site(
            _line(node.meta.get("stack_trace") or "") or around.line,
            self._region(modules) if modules else around.region,
        )
        self.at = node, place
        with site.placed(place):
            return (CONTROL[node.target.name()] if _takes_graphs(node) else node.target)(*args, **kwargs)

    def _region(self, modules: dict[str, tuple[str, str]]) -> Region | None:
        """Nodes in a row from one call of a module share its region."""
        region, outer, opened = self._outermost, "", []
        for depth, (call, (path, kind)) in enumerate(modules.items()):
            known = self._open[depth] if depth < len(self._open) else None
            if known and known[0] == call and known[1].parent is region:
                region = known[1]
            else:
                region = Region.inside(region, path.removeprefix(f"{outer}.") or kind.rpartition(".")[2])
            outer = path
            opened.append((call, region))
        self._open = opened
        return region


def unsupported(module: Any) -> list[str]:
    """The higher-order ops in a graph, at any depth, that cannot be run."""
    nodes = [node for each in module.modules() if hasattr(each, "graph") for node in each.graph.nodes]
    return sorted({node.target.name() for node in nodes if _takes_graphs(node)} - CONTROL.keys())


def _takes_graphs(node: Any) -> bool:
    return isinstance(node.target, torch._ops.HigherOrderOperator)


@functools.cache
def _line(stack: str) -> Line | None:
    """The innermost frame of the user's or, if the whole model is a library's, the innermost outside PyTorch."""
    frames = [(path, int(line)) for path, line in _FRAME.findall(stack) if not path.startswith("<")]
    users = [frame for frame in frames if not _INSTALLED.search(frame[0]) and not site.is_library(frame[0])]
    models = [frame for frame in frames if not re.search(r"-packages[/\\]torch[/\\]", frame[0])]
    return next(reversed(users or models), None)


# Higher-order ops. Control flow reads its condition, as the same Python would in a script.


def _cond(condition: Any, then: Graph, otherwise: Graph, operands: Sequence[Any]) -> Any:
    return (then if condition else otherwise)(*operands)


def _while_loop(goes_on: Graph, body: Graph, carried: Sequence[Any], others: Sequence[Any]) -> Any:
    while pytree.tree_leaves(goes_on(*carried, *others))[0]:
        carried = body(*carried, *others)
    return tuple(carried)


def _scan(body: Graph, carried: Sequence[Any], sequences: Sequence[Any], others: Sequence[Any]) -> Any:
    if not len(sequences[0]):
        raise ValueError("a scan or a map needs at least one step")
    steps = []
    for items in zip(*sequences, strict=True):
        results = body(*carried, *items, *others)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    return (*carried, *map(torch.stack, zip(*steps, strict=True)))


def _autocast(kind: str, dtype: Any, enabled: bool, cached: bool | None, body: Graph, *arguments: Any) -> Any:
    dtype = dtype or torch.get_autocast_dtype(kind)
    with torch.autocast("cpu", dtype, enabled, cached):
        return body(*arguments)


CONTROL: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": lambda body, sequences, others: _scan(body, (), sequences, others),
    "wrap_with_autocast": _autocast,
    "wrap_with_set_grad_enabled": lambda _, body, *arguments: body(*arguments),  # nothing here requires a gradient
    "invoke_subgraph": lambda body, _, *arguments: body(*arguments),
    "hints_wrapper": lambda body, arguments, keywords, hints: body(*arguments, **keywords),
}
