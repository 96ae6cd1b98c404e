"""Finding a C function. Its name goes to `dlsym` as a string, and never into a declaration."""

import os
from functools import cache
from typing import Any

from kprof.engine.host.ir import Symbol, mistake
from kprof.engine.host.numbers import C_TYPES
from kprof.engine.native.toolchain import ffi


def c_signature(symbol: Symbol) -> str:
    """The type of a pointer to the function."""
    params = ", ".join(C_TYPES[dtype] for dtype in symbol.params) or "void"
    return f"{C_TYPES[symbol.result] if symbol.result else 'void'} (*)({params})"


@cache
def address(symbol: Symbol) -> int:
    found = int(ffi().cast("intptr_t", _loader().dlsym(_open(symbol.library), os.fsencode(symbol.name))))
    if not found:
        place = repr(symbol.library) if symbol.library else "the C library; for another library, pass library="
        raise mistake(f"there is no C symbol {symbol.name!r} in {place}")
    return found


def resolve(symbol: Symbol) -> Any:
    """The function as a cffi callable."""
    return ffi().cast(c_signature(symbol), address(symbol))


@cache
def _open(library: str | None) -> Any:
    """A library stays loaded until the process ends. None stands for the process itself."""
    loader = _loader()
    loader.dlerror()  # looking it up later would clear the error
    handle = loader.dlopen(ffi().NULL if library is None else os.fsencode(library), os.RTLD_NOW)
    if not handle:
        raise mistake(f"cannot load the library {library!r}: {os.fsdecode(ffi().string(loader.dlerror()))}")
    return handle


@cache
def _loader() -> Any:
    import cffi

    declared = cffi.FFI()
    declared.cdef("void *dlopen(const char *, int); void *dlsym(void *, const char *); char *dlerror(void);")
    return declared.dlopen(None)
