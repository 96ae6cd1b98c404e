"""Answering `import triton` with kprof's own modules, for as long as a recording lasts."""

import contextlib
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType

from kprof.engine.frontends.patches import Patches


@contextlib.contextmanager
def standing_in() -> Iterator[None]:
    """Nothing is loaded until the script asks. A real Triton that was imported before is put back afterwards."""
    with Patches() as patches:
        finder = _Finder(patches)
        finder.swap()
        patches.callback(finder.swap)
        sys.meta_path.insert(0, finder)
        patches.callback(sys.meta_path.remove, finder)
        yield


@contextlib.contextmanager
def standing_aside() -> Iterator[None]:
    """In the block, `import triton` does what it would without kprof."""
    finder = next((each for each in sys.meta_path if isinstance(each, _Finder) and each.answers), None)
    if finder:
        finder.swap()
    try:
        yield
    finally:
        if finder:
            finder.swap()


def is_tritons(name: str) -> bool:
    return name == "triton" or name.startswith("triton.")


class _Finder:
    def __init__(self, patches: Patches) -> None:
        self.answers = False
        self._others: dict[str, ModuleType] = {}  # the real Triton's modules while it answers, and else kprof's
        self._patches: Patches | None = patches  # until the real Triton's kernels have been taken over

    def swap(self) -> None:
        taken = {name: sys.modules.pop(name) for name in list(sys.modules) if is_tritons(name)}
        sys.modules.update(self._others)
        self._others, self.answers = taken, not self.answers
        if self.answers and self._patches is not None and taken.get("triton.runtime.jit"):
            from kprof.engine.frontends.triton.host.adoption import take_over

            take_over(taken, self._patches)
            self._patches = None

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not (self.answers and is_tritons(name)):
            return None
        from kprof.engine.frontends.triton.modules import MODULES

        if name in MODULES:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if sys._getframe(2).f_code.co_name == "find_spec":  # importlib.util's, which only asks
            return None
        raise ModuleNotFoundError(f"kprof's Triton lacks {name}")  # with a `name`, `from … import` would reword it

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        from kprof.engine.frontends.triton.modules import MODULES

        return MODULES[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        """It is whole already."""
