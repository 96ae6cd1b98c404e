"""C functions, called by symbol."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from kprof.engine.host import symbols
from kprof.engine.host.function import HostFunction
from kprof.engine.host.ir import Op, Symbol, mistake
from kprof.engine.host.structs import c_type, c_value
from kprof.engine.host.tracer import Tracer, Value, current
from kprof.engine.host.views import View


class Extern(HostFunction):
    """A C function. It is called as a host function is, and nothing checks what it does with a pointer."""

    def __init__(self, symbol: Symbol, pointers: tuple[bool, ...]) -> None:
        super().__init__(lambda *args: self._call(current(), args), symbol.name, symbol.params)
        self._symbol, self._pointers = symbol, pointers

    @cached_property
    def into(self) -> HostFunction:
        """The same call, with a first argument more: a buffer whose first element receives the result."""
        if self._symbol.result is None:
            raise mistake(f"{self.name} is declared with no result, so there is nothing to store")

        def store(result: Any, *args: Any) -> None:
            if not isinstance(result, View):
                raise mistake(f"the first argument of {self.name}.into must be a buffer, for its result")
            result[0] = self(*args)

        return HostFunction(store, self.name, (None, *self._symbol.params))

    def _call(self, tracer: Tracer, args: tuple[Any, ...]) -> Value | None:
        symbol = self._symbol
        symbols.address(symbol)  # so that a missing one is reported at this line
        if len(args) != len(symbol.params):
            raise mistake(f"{self.name} is declared with {len(symbol.params)} parameters, but was given {len(args)}")
        values = [
            c_value(arg, symbol.params[at], self._pointers[at], f"argument {at + 1} of {self.name}")
            for at, arg in enumerate(args)
        ]
        position = tracer.effect(Op("extern", symbol.result, tracer.positions(*values), symbol))
        return Value(tracer, position, symbol.result) if symbol.result else None


def extern(symbol: str, result: Any, params: Sequence[Any], library: str | os.PathLike[str] | None = None) -> Extern:
    """Declare a C function. A type is a dtype or `"ptr"`, and the result may be None or `"void"`.

    `library` is a path, or a name for the system's loader. With none, the symbol is looked up in the C library.
    """
    path = None if library is None else os.fspath(library)
    if not isinstance(symbol, str) or not symbol or "\0" in symbol + (path or ""):
        raise mistake(f"{symbol!r}{f' in {path!r}' if path else ''} cannot be the name of a C function")
    if not isinstance(params, list | tuple):
        raise mistake(f"the parameters of {symbol} must be a list of types, such as ['ptr', 'i32'], not {params!r}")
    if path is not None and os.path.isfile(path):
        path = os.path.abspath(path)  # the loader would not look in the working directory
    types = [c_type(spec) for spec in params]
    returns = None if result is None or (isinstance(result, str) and result == "void") else c_type(result)[0]
    declared = Symbol(symbol, path, returns, tuple(dtype for dtype, _ in types))
    return Extern(declared, tuple(is_pointer for _, is_pointer in types))
