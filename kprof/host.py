"""Host functions: small programs, traced from Python, that a queue runs on the host as C or interpreted."""

from kprof.engine.core.errors import BuildError, HostError
from kprof.engine.host.control import loop, return_, variable, when, where
from kprof.engine.host.externs import extern
from kprof.engine.host.function import HostFunction, function
from kprof.engine.host.structs import struct
from kprof.engine.host.views import pointer, scratch

__all__ = [
    "BuildError",
    "HostError",
    "HostFunction",
    "extern",
    "function",
    "loop",
    "pointer",
    "return_",
    "scratch",
    "struct",
    "variable",
    "when",
    "where",
]
