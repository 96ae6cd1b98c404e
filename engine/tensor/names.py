"""Naming a new tensor after the variable that the user's line assigns it to."""

import ast
import itertools
import linecache
import re
import sys
from functools import lru_cache
from types import CodeType, FrameType

from kprof.engine.core.site import Line

_ASSIGNMENT = re.compile(r"\s*(?:self\.)?([\w.]+)\s*=\s*(?:kprof\.)?Tensor\b(?!.*\bTensor\b)")
_SEVERAL = re.compile(r"\s*[\w.]+\s*,[\w.,\s]*=.*\bTensor\b")


def assigned(line: Line) -> str:
    """`w` in `w = Tensor(...)`, or whichever of `a, b = Tensor(...), Tensor(...)` is being made. Else it is empty."""
    source = linecache.getline(*line)
    if match := _ASSIGNMENT.match(source):
        return match[1]
    frame: FrameType | None = sys._getframe(1) if _SEVERAL.match(source) else None
    while frame and (frame.f_code.co_filename, frame.f_lineno) != line:
        frame = frame.f_back
    return _one_of_several(source, frame.f_code, frame.f_lasti) if frame else ""


@lru_cache(maxsize=1024)
def _one_of_several(source: str, code: CodeType, offset: int) -> str:
    try:
        statement = ast.parse(source.lstrip()).body[0]
    except SyntaxError:  # it goes on in the next line
        return ""
    column = next(itertools.islice(code.co_positions(), offset // 2, None))[2]
    indent = len(source) - len(source.lstrip())
    match statement:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            for target, value in zip(targets, values, strict=False):
                if value.col_offset + indent == column and _ASSIGNMENT.match(f"_ = {ast.unparse(value)}"):
                    return ast.unparse(target).removeprefix("self.")
    return ""
