"""Stands for an installed Triton with no GPU. It has the names that PyTorch imports, and can launch nothing."""

from triton import backends, compiler, language, runtime  # noqa: F401
from triton.runtime.autotuner import Config  # noqa: F401
from triton.runtime.jit import JITFunction

__version__ = "3.0.installed"


def jit(fn=None, **options):
    return JITFunction(fn) if fn else jit
