"""Host calls as commands of a batch: a host function on tensors' memory, or any Python function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kprof.engine.core import symbolic
from kprof.engine.core.dtypes import Array, as_dtype
from kprof.engine.core.errors import HostError, NoValuesError
from kprof.engine.core.symbolic import Sym
from kprof.engine.hcq import commands
from kprof.engine.host.function import HostFunction
from kprof.engine.host.interpreter import Watch
from kprof.engine.tensor.base import TensorBase
from kprof.engine.tensor.batch import Batch, Use


def add_call(batch: Batch, function: Callable[..., object], args: Sequence[Any], named: Mapping[str, Any]) -> None:
    if isinstance(function, HostFunction):
        return _add_host_function(batch, function, args, named)

    def run(*_: object) -> str:
        function(*args, **named)
        return ""

    name = str(getattr(function, "__name__", "function"))
    return batch.add(lambda _, site, __: commands.HostCall(site=site, name=name, function=run))


def _add_host_function(batch: Batch, function: HostFunction, args: Sequence[Any], named: Mapping[str, Any]) -> None:
    variables = {name: _number(value) for name, value in named.items()}
    dtypes = {at: arg.dtype.dtype for at, arg in enumerate(args) if isinstance(arg, TensorBase)}
    # Linking it to no elements finds every mistake but a bad access now, at the user's line.
    given = [np.empty(0, dtypes[at]) if at in dtypes else _number(arg) for at, arg in enumerate(args)]
    function.link(given)
    traced = function.trace([as_dtype(arg.dtype) if isinstance(arg, np.ndarray) else arg for arg in given])
    if variables.keys() != traced.variables:
        wanted, bound = (", ".join(sorted(names)) or "none" for names in (traced.variables, variables))
        raise HostError(f"{function.name} reads these variables: {wanted}; the call binds these: {bound}")
    fills_array = any(isinstance(args[at], np.ndarray) for at in traced.writes)
    watches: list[Watch] | None = None if traced.escaped else []

    def run(memory: list[Array] | None, missing: str) -> str:
        if memory is None:
            if fills_array:
                raise NoValuesError(f"the host function {function.name} has no values to work on: {missing}")
            return ""
        views = {at: data.view(dtypes[at]) for at, data in zip(dtypes, memory, strict=True)}
        linked = function.link([views.get(at, arg) for at, arg in enumerate(given)])
        if watches:
            linked.watch(watches.pop())
        result = linked(**variables)
        return "" if result is None else str(result)

    uses = [Use(args[at], traced.labels[at], at in traced.reads, at in traced.writes, False) for at in dtypes]
    name = function.name
    arrays = tuple(
        (traced.labels[at], args[at], at in traced.writes)
        for at in sorted({*traced.reads, *traced.writes})
        if isinstance(args[at], np.ndarray)
    )
    batch.add(
        lambda _, site, slots: commands.HostCall(
            site=site, slots=slots, name=name, function=run, arrays=arrays, watches=watches
        ),
        uses,
    )


def _number(arg: Any) -> Any:
    return symbolic.value(arg) if isinstance(arg, Sym) else arg
