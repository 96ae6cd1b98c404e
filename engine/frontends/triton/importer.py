"""Answering `import triton` with kprof's own modules, for as long as a recording lasts."""

import contextlib
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType


@contextlib.contextmanager
def standing_in() -> Iterator[None]:
    """Nothing is loaded until the script asks. A real Triton that was imported before is put back afterwards."""
    finder, real = _Finder(), _take_modules()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _take_modules()
        sys.modules.update(real)


def _is_tritons(name: str) -> bool:
    return name.partition(".")[0] == "triton"


def _take_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _is_tritons(name)}


class _Finder:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not _is_tritons(name):
            return None
        from kprof.engine.frontends.triton.modules import MODULES

        if name not in MODULES:
            raise ModuleNotFoundError(f"kprof's own Triton has no module {name!r}", name=name)
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from kprof.engine.frontends.triton.modules import MODULES

        vars(module).update(MODULES[module.__name__])
