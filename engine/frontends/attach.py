"""Joining the frameworks that a script imports to the recording around it."""

import atexit
import contextlib
import threading
from collections.abc import Iterator

from kprof.engine.frontends.imports import when_imported
from kprof.engine.frontends.patches import Patches
from kprof.engine.frontends.triton.importer import standing_in
from kprof.engine.runtime import context

_attached = threading.Lock()


@contextlib.contextmanager
def attached(until_exit: bool) -> Iterator[None]:
    """Catch PyTorch's ops in the block or, with `until_exit`, for as long as the process runs the script's code."""
    if not _attached.acquire(blocking=False):  # an inner recording only changes the device
        yield
        return
    patches, thread = Patches(), threading.current_thread()
    patches.callback(_attached.release)

    def pytorch() -> None:
        if threading.current_thread() is thread:
            from kprof.engine.frontends.pytorch.install import install

            install(patches, hand_back=not until_exit)
        else:
            context.current().recorder.note(
                "PyTorch was not profiled: import it before you start the thread that uses it"
            )

    if until_exit:
        atexit.register(patches.close)  # after the script's own, which may use its tensors
    try:
        patches.enter_context(standing_in())
        patches.enter_context(when_imported("torch", pytorch))
        yield
    finally:
        if not until_exit:
            patches.close()
