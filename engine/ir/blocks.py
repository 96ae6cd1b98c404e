"""The `with` blocks of a builder, which refuse Python that would act once and not as the kernel runs."""

import ast
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FrameType
from typing import Any, Generic, Literal, NoReturn, TypeVar

import numpy as np

from kprof.engine.core import blocks
from kprof.engine.ir.draft import Draft
from kprof.engine.ir.values import Value
from kprof.engine.ir.views import View

T = TypeVar("T")
_NUMBER = int | float | np.number | np.bool_


class Block(Generic[T]):
    def __init__(self, draft: Draft, kind: Literal["guard", "loop", "domain"], body: AbstractContextManager[T]) -> None:
        self._draft, self._kind, self._body = draft, kind, body

    def __enter__(self) -> T:
        with ExitStack() as stack:
            if self._kind != "domain":  # nothing runs outside a domain's guard, so no value is expected there
                stack.enter_context(self._watching(sys._getframe(1)))
            given = stack.enter_context(self._body)
            self._stack = stack.pop_all()
        return given

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def __iter__(self) -> NoReturn:
        raise self._draft.error(f"a {self._kind} is not iterated over; write `with builder.{self._kind}(...) as i:`")

    @contextmanager
    def _watching(self, frame: FrameType) -> Iterator[None]:
        path, block = frame.f_code.co_filename, blocks.entered(frame)
        if block is None:
            yield
            return
        for jump in blocks.jumps(block):
            # One under Python's own `if` is meant for now, and so is a helper's `return x[i]`.
            if jump in block.statement.body and not (isinstance(jump, ast.Return) and jump.value):
                raise self._draft.error(
                    f"Python's `{type(jump).__name__.lower()}` would leave the {self._kind} while it is built, and not "
                    "when it runs; call `builder.return_()`, or put what follows under a guard",
                    (path, jump.lineno),
                )
        before = [(name, frame.f_locals.get(name.id)) for name in blocks.carried(block, self._kind == "loop")]
        yield
        for name, old in before:
            if self._is_lost(old, frame.f_locals.get(name.id)) and not blocks.starts_afresh(block, name.id):
                raise self._draft.error(
                    f"the Python variable {name.id!r} would change once, while the {self._kind} is built, and not when "
                    "it runs; keep it in a `builder.variable` and assign its `.value`, or use a new name",
                    (path, name.lineno),
                )

    def _is_lost(self, old: object, new: object) -> bool:
        """Whether the threads or trips that were to see `old` would get something else."""
        if old is new or not (self._is_operand(old) and self._is_operand(new)):
            return False
        is_load = isinstance(new, Value) and new._index is None and self._draft.ops[new._held or 0].kind == "load"
        return not (self._kind == "guard" and is_load and isinstance(old, _NUMBER) and old == 0)

    def _is_operand(self, given: object) -> bool:
        return given._draft is self._draft if isinstance(given, Value | View) else isinstance(given, _NUMBER)
