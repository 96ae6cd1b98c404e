"""Whether a number that one instruction made flows into another, for Python's own integers, which carry no taint."""

import dis
from functools import lru_cache
from types import CodeType

_Span = tuple[tuple[int, int], tuple[int, int]]
_REDUCING = ("%", "&", ">>", "^")  # after these a wrap is taken to be meant, as in a hash


@lru_cache(maxsize=1024)
def reaches(code: CodeType, source: int, sink: int) -> bool:
    """Follow the value from one bytecode offset to another, through expressions and variables, and round a loop."""
    steps = list(dis.get_instructions(code))
    start, stop = (max(at for at, step in enumerate(steps) if step.offset <= offset) for offset in (source, sink))
    spans, names = [_span(steps[start])], set[str]()
    for step in steps[start + 1 : stop] if start < stop else steps[start + 1 :] + steps[:stop] * (start != stop):
        operation, variables = step.opname, step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if operation.startswith(("LOAD_FAST", "LOAD_DEREF")) and names.intersection(variables):
            spans.append(_span(step))
        elif operation == "COMPARE_OP" or (operation == "BINARY_OP" and step.argrepr.startswith(_REDUCING)):
            spans = [span for span in spans if not _holds(_span(step), span)]
        elif operation.startswith(("STORE_FAST", "STORE_DEREF")):
            if spans:
                names.add(variables[0])
            elif step.offset > source:  # one before it may lie before the loop
                names.discard(variables[0])
            spans = []
        elif operation.startswith(("POP_", "RETURN_")):
            spans = []
    return any(_holds(_span(steps[stop]), span) for span in spans)


def _span(step: dis.Instruction) -> _Span:
    line, end_line, column, end_column = (each or 0 for each in step.positions or (0, 0, 0, 0))
    return (line, column), (end_line, end_column)


def _holds(outer: _Span, inner: _Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]
