"""The order in which one program of a launch works through a kernel's ops.

If the reduced axes fit in the scratchpad whole, it is one pass. If not, each reduction (and each store that
runs along those axes) is a loop over chunks of them, which computes its own operands again: a softmax over
rows that are too long reads them three times.
"""

from typing import NamedTuple

from kprof.engine.ir.program import Program


class Step(NamedTuple):
    op: int
    drops: tuple[int, ...]  # the values that are dead after it


class Phase(NamedTuple):
    """Steps that run once or, if `chunked`, once for each chunk. A chunked phase ends in its one sink."""

    chunked: bool
    steps: tuple[Step, ...]
    drops: tuple[int, ...] = ()  # dead after the last chunk


def is_immediate(program: Program, position: int) -> bool:
    """Whether the PE's CPU can compute a value itself, with no command and no tile."""
    op = program.ops[position]
    return not (program.spans[position] or program.from_memory[position] or op.axes or op.kind == "store")


def lower(program: Program, chunked: bool) -> tuple[Phase, ...]:
    inner = set(program.reduced) if chunked else set()
    varies = [bool(inner.intersection(span)) for span in program.spans]
    passes: list[tuple[bool, list[int]]] = []
    for position, op in enumerate(program.ops[:-1]):
        if (chunked and op.axes) or (op.kind == "store" and varies[position]):
            wanted = {position}
            for at in range(position, -1, -1):
                if at in wanted:
                    wanted.update(operand for operand in program.ops[at].operands if varies[operand])
            passes.append((True, sorted(wanted)))
        elif not varies[position]:
            if not passes or passes[-1][0]:
                passes.append((False, []))
            passes[-1][1].append(position)

    phases: list[Phase] = []
    needed: set[int] = set()  # by later steps; only values that outlast a chunk
    for loops, positions in reversed(passes):
        steps: list[Step] = []
        after: list[int] = []
        in_chunk: set[int] = set()
        for position in reversed(positions):
            drops: list[int] = []
            for operand in program.ops[position].operands:
                seen = in_chunk if varies[operand] else needed
                if operand not in seen:
                    seen.add(operand)
                    (after if loops and not varies[operand] else drops).append(operand)
            steps.append(Step(position, tuple(drops)))
        phases.append(Phase(loops, tuple(reversed(steps)), tuple(after)))
    return tuple(reversed(phases))
