"""Printing and asserting."""

from typing import Any

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.core.errors import Fault
from kprof.engine.core.site import describe
from kprof.engine.frontends.triton import types
from kprof.engine.frontends.triton.commands import common_shape, exported
from kprof.engine.frontends.triton.errors import CompileTimeAssertionFailure
from kprof.engine.frontends.triton.language.arithmetic import cast
from kprof.engine.frontends.triton.language.control import BUILTINS
from kprof.engine.frontends.triton.running import line, refusal, running
from kprof.engine.frontends.triton.values import as_tensor, tensor
from kprof.trace import text


class DeviceAssertionError(Fault, AssertionError):
    __module__ = "triton"
    kind = "assertion"


def _awaited(value: tensor) -> Array | None:
    if value._slot is not None:
        run = running()
        run.mark()
        run.port.use(value._slot)
    return value._data


@exported
def device_print(prefix: str, *args: Any, hex: bool = False) -> None:
    """A line for each lane of each value, as a GPU prints them. An element that has no value is `?`."""
    if not isinstance(prefix, str):
        raise refusal(f"device_print begins with a string, not with {prefix!r}")
    run, values = running(), [as_tensor(each) for each in args]
    arrays = [_awaited(each) for each in values]
    if run.launch.quiet and run.is_kernel:
        return
    label = f"{prefix.removesuffix(' ').removesuffix(':')}: " if values else prefix
    label = f" {label}" if len(label) > 2 and not label.startswith(" ") else label
    lines = [] if values else [f"pid {run.ids}{label}"]
    for number, (value, data) in enumerate(zip(values, arrays, strict=True)):
        operand, widths = f"(operand {number}) " * (len(values) > 1), [len(str(n - 1)) for n in value.shape]
        for lane, element in zip(np.ndindex(value.shape), _written(value, data, hex), strict=True):
            index = ", ".join(f"{at:{width}}" for at, width in zip(lane, widths, strict=True))
            lines.append(f"pid {run.ids} idx ({index}){label}{operand}{element}")
    print("\n".join(lines))


def _written(value: tensor, data: Array | None, in_hex: bool) -> list[str]:
    if data is None:
        return ["?"] * value.numel
    kind, flat = value.dtype, data.ravel()
    if in_hex or kind.is_ptr():
        return [f"0x{bits:0{2 * kind.itemsize * in_hex or 1}x}" for bits in flat.view(f"u{kind.itemsize}").tolist()]
    if kind.is_floating():
        return [f"{number:f}" for number in flat.astype(np.float64).tolist()]
    return [f"{number:d}" for number in flat.tolist()]


def _print(*args: Any, hex: bool = False) -> None:
    """Python's `print`. Whatever is no tensor or number goes into the prefix."""
    values = [each for each in args if isinstance(each, tensor | int | float)]
    words = [str(each) for each in args if not isinstance(each, tensor | int | float)]
    device_print(" ".join(words), *values, hex=hex)


BUILTINS["print"] = _print


@exported
def static_print(*values: Any, sep: str = " ", end: str = "\n", file: Any = None, flush: bool = False) -> None:
    """Once for each variant of the kernel. Of a run-time value it shows the type."""
    launch = running().launch
    said = sep.join(
        f"{each.dtype}{list(each.shape) or ''}" if isinstance(each, tensor) else str(each) for each in values
    )
    if not launch.quiet and (line(), said) not in launch.printed:
        launch.printed.add((line(), said))
        print(said, end=end, file=file, flush=flush)


@exported
def static_assert(cond: Any, msg: str = "") -> None:
    if isinstance(cond, tensor):
        raise refusal("static_assert: its condition is only known at run time; use tl.device_assert")
    if not cond:
        raise refusal(f"a static assertion failed{f': {msg}' if msg else ''}", CompileTimeAssertionFailure)


@exported
def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
    """It is always on. A condition that has no values passes."""
    run, given = running(), [cast(each, types.int1) for each in (cond, True if mask is None else mask)]
    common_shape("device_assert", *(each.shape for each in given))
    holds, is_active = map(_awaited, given)
    if holds is None or is_active is None or (run.launch.dry and run.is_kernel):
        return
    if (failed := np.asarray(is_active & ~holds)).any():
        lane, others, where = tuple(np.argwhere(failed)[0].tolist()), int(failed.sum()) - 1, line()
        more = f" (and {text.counted(others, 'other lane')})" if others else ""
        who = f"lane {lane[0] if len(lane) == 1 else lane}{more} fails" if lane else "it fails"
        message = f"{run.who}: {who} the assertion at {describe(where)}{f': {msg}' if msg else ''}"
        hint = f"stop there with `--break {describe(where)}` to see the values"
        hint += "; if lanes past the end may fail it, give it their mask" * (mask is None and bool(lane))
        raise DeviceAssertionError(text.printable(message), where, hint=hint)


@exported
def assume(cond: Any) -> None:
    """It steers a real compiler, and changes nothing here."""


@exported
def condition(arg1: Any, disable_licm: bool = False) -> Any:
    """A `while` loop's condition, with a hint for a real compiler."""
    return arg1


@exported
class const:
    """The annotation of a pointer that is only read. It is not enforced."""


@exported
def debug_barrier() -> None:
    """The program waits for all its commands."""
    run = running()
    run.mark()
    run.port.wait(None)
