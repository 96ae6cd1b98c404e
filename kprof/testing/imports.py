"""`import triton` at the top of a test module, long before the test is recorded."""

import contextlib
import importlib.util
from collections.abc import Iterator

from kprof.engine.frontends.imports import when_imported
from kprof.engine.frontends.patches import Patches
from kprof.engine.frontends.triton.importer import standing_in


@contextlib.contextmanager
def triton_if_missing() -> Iterator[None]:
    """A real Triton is left alone, since other tests may run its kernels on a GPU; a recording takes those over."""
    with Patches() as patches:

        def keep_from_pytorch() -> None:
            from kprof.engine.frontends.pytorch import beside_triton

            beside_triton.install(patches)

        if not _has_triton():
            patches.enter_context(standing_in())
            patches.enter_context(when_imported("torch", keep_from_pytorch))
        yield


def _has_triton() -> bool:
    try:
        return importlib.util.find_spec("triton") is not None
    except ValueError:  # a module with no spec, such as the project's own mock
        return True
