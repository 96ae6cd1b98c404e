"""What Triton has and kprof does not. Each says so by name, at the line that uses it."""

from collections.abc import Callable
from typing import Any, NoReturn

from kprof.engine.frontends.triton.commands import NAMES
from kprof.engine.frontends.triton.errors import Unsupported
from kprof.engine.frontends.triton.running import refusal


def lacking(name: str, reason: str = "") -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise refusal(f"kprof does not have {name}{reason and ': '}{reason}", Unsupported)

    return refuse


_REASONS = {
    "inline_asm_elementwise": "its PEs cannot run a GPU's assembly",
    "extern_elementwise": "its PEs cannot run a GPU's libraries",
    "dot_scaled": "scale the operands, and use tl.dot",
    "bitonic_merge": "use tl.sort",
    "atomic_poll": "use a while loop around tl.atomic_load",
}
NAMES.update({name: lacking(f"tl.{name}", reason) for name, reason in _REASONS.items()})
